#include "Plan/Preparation.h"

#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace fusec {

using Source = Argument::Source;

static Size combine(Size::Kind kind, const Size &a, const Size &b) {
  const Size result{kind, 0, {a, b}};
  const bool isKnown = a.kind == Size::Kind::Constant && b.kind == Size::Kind::Constant;
  const std::optional<int64_t> value = isKnown ? result.evaluate({}) : std::nullopt;
  return value ? Size{Size::Kind::Constant, *value} : result;
}

static void markDims(const Size &size, std::vector<bool> &dims) {
  if (size.kind == Size::Kind::Dim)
    dims[size.value] = true;
  for (const Size &operand : size.operands)
    markDims(operand, dims);
}

Size bytesOf(const Port &port) {
  Size bytes{Size::Kind::Constant, bytesOf(port.element)};
  for (const Size &extent : port.shape)
    bytes = combine(Size::Kind::Mul, bytes, extent);
  return bytes;
}

bool Preparation::isFixed(const Size &size) const {
  return size.kind == Size::Kind::Dim
             ? dims[size.value]
             : all_of(size.operands, [&](const Size &operand) { return isFixed(operand); });
}

const Preparation::Place *Preparation::placeOf(Source source, size_t index) const {
  const auto found = find_if(
      places, [&](const Place &place) { return place.source == source && place.index == index; });
  return found == places.end() ? nullptr : &*found;
}

Preparation::Preparation(const LaunchPlan &plan) : dims(plan.signature.dims.size()) {
  const std::vector<Port> &params = plan.signature.params;
  for (const Port &port : make_filter_range(params, std::mem_fn(&Port::constant))) {
    exists = true;
    for (const Size &extent : port.shape)
      markDims(extent, dims);
  }

  std::vector<bool> changes(plan.buffers.size());
  auto isConstant = [&](const Argument &argument) {
    if (argument.map && !all_of(argument.map->sides, [&](const MapSide &side) {
          return isFixed(side.size) && isFixed(side.stride);
        }))
      return false;
    if (argument.source == Source::Buffer)
      return !changes[argument.index] && isFixed(plan.buffers[argument.index].bytes);
    return argument.source == Source::Dim
               ? dims[argument.index]
               : argument.source == Source::Param && params[argument.index].constant;
  };
  // A buffer changes if a kernel of every call stores to it. So does one that is stored to after
  // such a kernel has read it. Then its earlier writers cannot prepare either.
  for (std::vector<bool> before; before != changes || kernels.size() != plan.kernels.size();) {
    before = changes;
    kernels.clear();
    std::vector<bool> isRead(plan.buffers.size());
    for (const KernelLaunch &launch : plan.kernels) {
      kernels.push_back(exists && isFixed(launch.blocks) && all_of(launch.arguments, isConstant));
      for (const Argument &argument : launch.arguments) {
        if (argument.source != Source::Buffer)
          continue;
        if (!kernels.back())
          isRead[argument.index] = true;
        if (argument.written && isRead[argument.index])
          changes[argument.index] = true;
      }
    }
  }

  const Size alignment{Size::Kind::Constant, kWorkspaceAlignment};
  // The places of known sizes are counted apart, which keeps the offsets short.
  Size known, open;
  auto end = [&] {
    return open.kind == Size::Kind::Constant ? known : combine(Size::Kind::Add, open, known);
  };
  auto add = [&](const Argument &argument, const Size &size) {
    places.push_back({argument.source, argument.index, end(), size});
    const Size padded =
        combine(Size::Kind::Mul, combine(Size::Kind::CeilDiv, size, alignment), alignment);
    Size &total = padded.kind == Size::Kind::Constant ? known : open;
    total = total.kind == padded.kind || total.kind != Size::Kind::Constant
                ? combine(Size::Kind::Add, total, padded)
                : padded;
  };
  for (auto [launch, prepares] : zip_equal(plan.kernels, kernels)) {
    for (const Argument &argument : launch.arguments) {
      if (placeOf(argument.source, argument.index))
        continue;
      if (argument.source == Source::Buffer && prepares)
        add(argument, plan.buffers[argument.index].bytes);
      else if (argument.source == Source::Param && params[argument.index].constant && !prepares)
        add(argument, bytesOf(params[argument.index]));
    }
  }
  known = combine(Size::Kind::Add, known, alignment);
  bytes = exists ? end() : Size();
}

} // namespace fusec
