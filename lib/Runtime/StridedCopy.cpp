#include "Runtime/StridedCopy.h"

#include "Runtime/copy.cuh"
#include "Support/Failure.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace fusec {

constexpr StringLiteral kCopySource =
#include "Runtime/copy.cuh.inc"
    ;
constexpr StringLiteral kCopyFunction = "copyStrided";
constexpr int64_t kThreads = 256, kMaxBlocks = 1 << 16;

namespace {

/// Its strides are in bytes.
struct Axis {
  int64_t size, to, from;
};

/// A launch allocates nothing.
using Axes = SmallVector<Axis, CopyLayout::kMaxAxes + 1>;

} // namespace

/// The axes in the order of the stores, from an element's bytes on. Those that both sides hold
/// together are merged.
static Axes mergedAxes(ArrayRef<int64_t> toStrides, ArrayRef<int64_t> fromStrides,
                       ArrayRef<int64_t> shape, int64_t elementBytes) {
  Axes given, axes = {{elementBytes, 1, 1}};
  for (auto [size, to, from] : zip_equal(shape, toStrides, fromStrides))
    if (size > 1)
      given.push_back({size, to * elementBytes, from * elementBytes});
  sort(given, [](Axis a, Axis b) { return std::abs(a.to) < std::abs(b.to); });
  for (Axis axis : given)
    if (Axis &last = axes.back();
        axis.to == last.size * last.to && axis.from == last.size * last.from)
      last.size *= axis.size;
    else
      axes.push_back(axis);
  return axes;
}

static Expected<CopyLayout> layOut(Axes axes, uint64_t addresses) {
  uint64_t lengths = addresses | axes.front().size | 16;
  for (Axis axis : drop_begin(axes))
    lengths |= axis.to | axis.from;
  CopyLayout layout{.count = 1, .unit = 1 << countr_zero(lengths)};
  axes.front() = {axes.front().size / layout.unit, layout.unit, layout.unit};
  if (axes.front().size == 1)
    axes.erase(axes.begin());
  if (axes.size() > CopyLayout::kMaxAxes)
    return fail(Fault::Input, "a strided tensor has more than {0} axes", CopyLayout::kMaxAxes);

  Axis *adjacent = find_if(axes, [&](Axis axis) { return axis.from == layout.unit; });
  layout.transposes = (layout.unit == 2 || layout.unit == 4) && adjacent != axes.end() &&
                      adjacent != axes.begin() &&
                      std::min(adjacent->size, axes.front().size) >= kCopySide / 4;
  if (layout.transposes)
    std::swap(axes[1], *adjacent);
  for (Axis axis : axes) {
    layout.count *=
        layout.transposes && layout.axes < 2 ? divideCeilSigned(axis.size, kCopySide) : axis.size;
    layout.sizes[layout.axes] = axis.size;
    layout.toStrides[layout.axes] = axis.to;
    layout.fromStrides[layout.axes++] = axis.from;
  }
  return layout;
}

Error StridedCopier::copy(CUdeviceptr to, ArrayRef<int64_t> toStrides, CUdeviceptr from,
                          ArrayRef<int64_t> fromStrides, ArrayRef<int64_t> shape,
                          int64_t elementBytes, CUstream stream) const {
  if (is_contained(shape, 0))
    return Error::success();
  Expected<CopyLayout> layout =
      layOut(mergedAxes(toStrides, fromStrides, shape, elementBytes), to | from);
  if (!layout)
    return layout.takeError();
  Expected<const LoadedKernel &> loaded = kernel.get(gpu, kCopyFunction, /*sharedBytes=*/0, [&] {
    return compiler.compile(kCopySource, kCopyFunction, gpu.ownArch());
  });
  if (!loaded)
    return loaded.takeError();
  void *arguments[] = {&to, &from, &*layout};
  const int64_t blocks = divideCeilSigned(layout->count, layout->transposes ? 1 : kThreads);
  return loaded->launch(std::min(blocks, kMaxBlocks), kThreads, arguments, stream);
}

} // namespace fusec
