// Matrix products and convolutions. Each is one contraction over a view of each operand.

#include "Frontend/Limits.h"
#include "Frontend/Primitives.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {
namespace {

/// Collects the axes of a contraction's terms, and where each tensor is indexed along them.
class Terms {
public:
  explicit Terms(Graph &graph) : graph(graph) {}

  /// Adds an axis of the result, and returns its index.
  Size kept(Size extent) {
    Size index = add(extent, graph.index(std::ssize(resultShape)));
    resultShape.push_back(extent);
    return index;
  }

  /// Adds an axis of the result as two axes of terms, `outer * inner + inner`, and returns both
  /// indices.
  std::pair<Size, Size> keptAsDigits(Size extent, int64_t inner) {
    Size position = graph.index(std::ssize(resultShape));
    resultShape.push_back(extent);
    Size high = add((extent + inner - 1).floorDiv(inner), position.floorDiv(inner));
    return {high, add(graph.size(inner), position % inner)};
  }

  Size summed(Size extent) {
    summedAxes.push_back(std::ssize(extents));
    return add(extent, graph.size(0));
  }

  /// Only the terms with `expr >= 0`, or with `expr == 0`, exist.
  void restrict(Size expr, bool toZero) {
    constraints.push_back(expr);
    equalities.push_back(toZero);
  }

  struct Operand {
    Tensor tensor;
    Shape index;
    /// Whether an index may leave the tensor.
    bool padded = false;
  };

  Tensor contract(const Operand &lhs, const Operand &rhs) {
    mlir::IntegerSet live;
    for (Size &constraint : constraints)
      constraint = fuse::simplify(constraint, extents);
    if (!constraints.empty())
      live = mlir::IntegerSet::get(extents.size(), 0, constraints, equalities);
    Shape shape = graph.narrow(extents, lhs.index), other = graph.narrow(extents, rhs.index);
    // Only `live` may depend on an axis, and one operand must still span it.
    for (auto [size, otherSize, extent] : llvm::zip_equal(shape, other, extents))
      if (otherSize == 1)
        size = extent;
    DType dtype = promote({lhs.tensor, rhs.tensor});
    dtype = dtype == DType::Bool ? DType::I64 : dtype;
    Tensor left = view(lhs, shape, dtype), right = view(rhs, other, dtype);
    // The operands' types tell the passes how much they may round.
    if (dtype == DType::F32) {
      left = graph.widen(left);
      right = graph.widen(right);
    }
    return graph.view(graph.contract(left, right, summedAxes, live, dtype), resultShape,
                      resultIndex);
  }

private:
  Size add(Size extent, Size inResult) {
    extents.push_back(fuse::simplify(extent));
    resultIndex.push_back(inResult);
    return graph.index(std::ssize(extents) - 1);
  }

  Tensor view(const Operand &operand, ArrayRef<Size> shape, DType dtype) {
    Shape index = llvm::map_to_vector<6>(operand.index,
                                         [&](Size expr) { return fuse::simplify(expr, extents); });
    Tensor source = graph.convert(operand.tensor, dtype);
    // A value that stays wide for its other users, as a max pool's does, is a 16-bit operand.
    if ((dtype == DType::F16 || dtype == DType::BF16) &&
        fuse::typeOf(source.value).getElementType().isF32()) {
      source = graph.map("convert", Object(source), dtype);
      source.value.setType(fuse::TensorType::get(source.shape(), graph.storageOf(dtype)));
    }
    return graph.view(source, shape, index, operand.padded ? std::optional(0.0) : std::nullopt);
  }

  Graph &graph;
  Shape extents, resultShape, resultIndex, constraints;
  SmallVector<int64_t> summedAxes;
  SmallVector<bool> equalities;
};

/// `a @ b`, or `a @ b.mT` if `transposed`.
Object multiply(const Call &call, const Tensor &a, const Tensor &b, bool transposed) {
  Graph &graph = call.graph;
  for (const Tensor *operand : {&a, &b})
    if (operand->rank() == 0)
      return call.error({"found ", *operand, ", expected a tensor with at least one axis"});
  int64_t matrixA = std::min<int64_t>(a.rank(), 2), matrixB = std::min<int64_t>(b.rank(), 2);
  if ((graph.isLeading(a) && a.rank() == 1) || (graph.isLeading(b) && b.rank() <= 2))
    return call.error({"cannot multiply ", a, " by ", b, ": '...' would be part of a matrix"});
  Size depth = a.shape().back(), depthB = b.shape()[b.rank() - (transposed ? 1 : matrixB)];
  if (depth != depthB && transposed)
    return call.error({"the input ", a, " has ", depth, " features, but the weight ", b,
                       " expects ", depthB, "; a weight is [out_features, in_features]",
                       call.mismatchHint(depth, depthB)});
  if (depth != depthB)
    return call.error({"cannot multiply ", a, " by ", b, ": the inner sizes are ", depth, " and ",
                       depthB, call.mismatchHint(depth, depthB)});
  if (!call.broadcasts(a, b, matrixA, matrixB) || !call.canPromote({a, b}))
    return {};

  Terms terms(graph);
  Terms::Operand lhs{a}, rhs{b};
  ArrayRef<Size> batchA = a.shape().drop_back(matrixA), batchB = b.shape().drop_back(matrixB);
  for (size_t back = std::max(batchA.size(), batchB.size()); back > 0; --back) {
    auto sizeIn = [&](ArrayRef<Size> batch) {
      return back <= batch.size() ? batch[batch.size() - back] : graph.size(1);
    };
    Size index = terms.kept(sizeIn(batchA) == 1 ? sizeIn(batchB) : sizeIn(batchA));
    if (back <= batchA.size())
      lhs.index.push_back(sizeIn(batchA) == 1 ? graph.size(0) : index);
    if (back <= batchB.size())
      rhs.index.push_back(sizeIn(batchB) == 1 ? graph.size(0) : index);
  }
  if (matrixA == 2)
    lhs.index.push_back(terms.kept(a.shape()[a.rank() - 2]));
  if (matrixB == 2)
    rhs.index.push_back(terms.kept(b.shape()[b.rank() - (transposed ? 2 : 1)]));
  Size inner = terms.summed(depth);
  lhs.index.push_back(inner);
  rhs.index.insert(rhs.index.end() - (transposed ? 0 : matrixB - 1), inner);
  return terms.contract(lhs, rhs);
}

Object matmul(const Call &call, Arguments arguments) {
  return multiply(call, arguments[0].tensor(), arguments[1].tensor(), false);
}

Object linear(const Call &call, Arguments arguments) {
  return multiply(call, arguments[0].tensor(), arguments[1].tensor(), true);
}

/// The checked arguments that both kinds of convolution have.
struct Convolution {
  int64_t rank, groups;
  Tensor input, weight;
  /// Channels in each group.
  int64_t inputs = 0, outputs = 0;
  SmallVector<int64_t> taps, stride, dilation;

  ArrayRef<Size> image() const { return input.shape().take_back(rank); }
  int64_t reach(int64_t axis) const { return dilation[axis] * (taps[axis] - 1); }
};

bool readWeight(const Call &call, Convolution &conv, bool transposed) {
  const Tensor &input = conv.input, &weight = conv.weight;
  Shape sizes(weight.shape());
  sizes.push_back(input.shape()[input.rank() - conv.rank - 1]);
  if (!call.areKnown(sizes, "the channel counts and the filter's size"))
    return false;
  auto values = llvm::map_to_vector(sizes, [](Size size) { return Object(size).integer(); });
  int64_t first = values[0], second = values[1], channels = values.back();
  conv.taps.assign(values.begin() + 2, values.end() - 1);
  if (llvm::any_of(conv.taps, [](int64_t taps) { return taps < 1 || taps > kMaxInteger; }))
    return call.error(
               {"found the weight ", weight, ", expected filter sizes of 1 to ", kMaxInteger}),
           false;
  if (conv.groups < 1 || first < 1 || first % conv.groups != 0 || (transposed && second < 1))
    return call.error(
               {"cannot divide the channels of the weight ", weight, " into groups=", conv.groups}),
           false;
  conv.inputs = transposed ? first / conv.groups : second;
  conv.outputs = transposed ? second : first / conv.groups;
  if (channels % conv.groups == 0 && channels / conv.groups == conv.inputs)
    return true;
  call.error({"the input ", input, " has ", channels, " channels, but the weight ", weight,
              " expects ", conv.inputs,
              conv.groups > 1 ? " in each of " + std::to_string(conv.groups) + " groups" : "",
              transposed ? "; a weight is [in_channels, out_channels / groups, ...]"
                         : "; a weight is [out_channels, in_channels / groups, ...]"});
  return false;
}

/// The arguments are the rank, input, weight, stride, dilation and groups.
std::optional<Convolution> readConvolution(const Call &call, Arguments arguments, bool transposed) {
  Convolution conv{arguments[0].integer(), arguments[5].integer(), arguments[1].tensor(),
                   arguments[2].tensor()};
  int64_t batched = conv.input.rank() - conv.rank - 1;
  if (batched != 0 && batched != 1)
    return call.error({"found the input ", conv.input, ", expected ", conv.rank + 2, " axes, or ",
                       conv.rank + 1, " without a batch"}),
           std::nullopt;
  if (conv.weight.rank() != conv.rank + 2)
    return call.error({"found the weight ", conv.weight, ", expected ", conv.rank + 2, " axes"}),
           std::nullopt;
  auto stride = call.perAxis(arguments[3], conv.rank, 1, "stride");
  auto dilation = call.perAxis(arguments[4], conv.rank, 1, "dilation");
  if (!stride || !dilation || !readWeight(call, conv, transposed) ||
      !call.canPromote({conv.input, conv.weight}))
    return std::nullopt;
  conv.stride = *stride;
  conv.dilation = *dilation;
  return conv;
}

/// Adds the batch, group and output channel axes. Returns the last two indices.
std::pair<Size, Size> addChannels(Graph &graph, const Convolution &conv, Terms &terms,
                                  Terms::Operand &input) {
  if (conv.input.rank() == conv.rank + 2)
    input.index.push_back(terms.kept(conv.input.shape()[0]));
  Size channels = graph.size(conv.groups * conv.outputs);
  return conv.groups == 1 ? std::pair(graph.size(0), terms.kept(channels))
                          : terms.keptAsDigits(channels, conv.outputs);
}

/// The zeros before and after each axis.
std::optional<SmallVector<std::pair<int64_t, int64_t>>>
readPadding(const Call &call, const Convolution &conv, const Object &padding) {
  SmallVector<std::pair<int64_t, int64_t>> widths;
  if (padding == "same") {
    if (llvm::any_of(conv.stride, [](int64_t stride) { return stride != 1; }))
      return call.error({R"(padding="same" needs stride=1)"}), std::nullopt;
    for (int64_t axis = 0; axis < conv.rank; ++axis)
      widths.emplace_back(conv.reach(axis) / 2, conv.reach(axis) - conv.reach(axis) / 2);
    return widths;
  }
  auto given = call.perAxis(padding == "valid" ? Object(0) : padding, conv.rank, 0, "padding");
  if (!given)
    return std::nullopt;
  for (int64_t width : *given)
    widths.emplace_back(width, width);
  return widths;
}

Object convolution(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  std::optional<Convolution> conv = readConvolution(call, arguments, false);
  auto padding = conv ? readPadding(call, *conv, arguments[6]) : std::nullopt;
  if (!conv || !padding)
    return {};
  Terms terms(graph);
  Terms::Operand input{conv->input}, weight{conv->weight};
  auto [group, output] = addChannels(graph, *conv, terms, input);
  Shape corner;
  for (int64_t axis = 0; axis < conv->rank; ++axis) {
    auto [before, after] = (*padding)[axis];
    Size padded = conv->image()[axis] + before + after;
    if (!call.require(padded - conv->reach(axis) - 1,
                      {"the filter ", conv->weight, " spans ", conv->reach(axis) + 1,
                       ", which must fit in the padded size ", padded, " of the input ",
                       conv->input}))
      return {};
    Size extent = (padded - conv->reach(axis) - 1).floorDiv(conv->stride[axis]) + 1;
    corner.push_back(terms.kept(extent) * conv->stride[axis] - before);
    input.padded |= after > 0;
  }
  Size channel = terms.summed(graph.size(conv->inputs));
  input.index.push_back(group * conv->inputs + channel);
  weight.index = {group * conv->outputs + output, channel};
  for (int64_t axis = 0; axis < conv->rank; ++axis) {
    Size tap = terms.summed(graph.size(conv->taps[axis]));
    input.index.push_back(corner[axis] + tap * conv->dilation[axis]);
    weight.index.push_back(tap);
  }
  return terms.contract(input, weight);
}

/// Input `i` and tap `k` meet at output `i * stride - padding + k * dilation`. Writing the output
/// as `stride * step + phase` leaves each phase with only the taps that reach it.
Object transposedConvolution(const Call &call, Arguments arguments) {
  Graph &graph = call.graph;
  std::optional<Convolution> conv = readConvolution(call, arguments, true);
  if (!conv)
    return {};
  auto padding = call.perAxis(arguments[6], conv->rank, 0, "padding");
  auto extra = call.perAxis(arguments[7], conv->rank, 0, "output_padding");
  if (!padding || !extra)
    return {};
  Terms terms(graph);
  Terms::Operand input{conv->input, {}, true}, weight{conv->weight};
  auto [group, output] = addChannels(graph, *conv, terms, input);
  SmallVector<std::pair<Size, Size>> places;
  for (int64_t axis = 0; axis < conv->rank; ++axis) {
    int64_t stride = conv->stride[axis];
    if ((*extra)[axis] >= std::max(stride, conv->dilation[axis]))
      return call.error({"found output_padding=", arguments[7],
                         ", expected less than the stride or the dilation"});
    Size size = conv->image()[axis];
    Size extent =
        (size - 1) * stride - 2 * (*padding)[axis] + conv->reach(axis) + (*extra)[axis] + 1;
    if (!call.require(size - 1,
                      {"the input ", conv->input, " needs spatial sizes of at least 1"}) ||
        !call.require(extent - 1, {"the input ", conv->input, " gives the output size ", extent,
                                   ", which must be at least 1"}))
      return {};
    places.push_back(stride == 1 ? std::pair(terms.kept(extent), graph.size(0))
                                 : terms.keptAsDigits(extent, stride));
  }
  Size channel = group * conv->inputs + terms.summed(graph.size(conv->inputs));
  input.index.push_back(channel);
  weight.index = {channel, output};
  for (int64_t axis = 0; axis < conv->rank; ++axis) {
    int64_t stride = conv->stride[axis], taps = conv->taps[axis];
    Size step = places[axis].first, shift = places[axis].second + (*padding)[axis];
    if (conv->dilation[axis] == 1) {
      Size tap = terms.summed(graph.size(llvm::divideCeilSigned(taps, stride)));
      input.index.push_back(step + shift.floorDiv(stride) - tap);
      weight.index.push_back(shift % stride + tap * stride);
      if (taps % stride != 0) {
        terms.restrict(taps - 1 - weight.index.back(), false);
        weight.padded = true;
      }
    } else {
      Size tap = terms.summed(graph.size(taps));
      Size offset = shift - tap * conv->dilation[axis];
      input.index.push_back(step + offset.floorDiv(stride));
      weight.index.push_back(tap);
      if (stride != 1)
        terms.restrict(offset % stride, true);
    }
  }
  return terms.contract(input, weight);
}

constexpr Primitive kPrimitives[] = {
    {"matmul", matmul},
    {"_linear", linear},
    {"_convolution", convolution},
    {"_transposed_convolution", transposedConvolution},
};

} // namespace

ArrayRef<Primitive> productPrimitives() { return kPrimitives; }

} // namespace fusec::frontend
