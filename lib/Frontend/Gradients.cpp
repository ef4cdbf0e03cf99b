// `grad`, and the primitives that say how a value is differentiated.

#include "Frontend/Primitives.h"
#include "Fuse/WeightedMean.h"

using namespace mlir;

namespace fusec::frontend {
namespace {

Object alias(const Call &call, Arguments arguments) {
  return aliasOf(call.graph, arguments[0].tensor());
}

Object derived(const Call &call, Arguments arguments) {
  if (!arguments[1].is<Tensor>() || isIntegral(arguments[1].tensor().dtype))
    return arguments[1];
  const Tensor &value = arguments[1].tensor();
  auto inputs = llvm::map_to_vector(arguments[2].items(), [&](const Object &input) {
    return call.graph
        .lift(input.is<Tensor>() ? call.conform(input.tensor(), value) : input, value.rank(),
              DType::F32)
        .value;
  });
  call.graph.create<fuse::DerivativeOp>(arguments[0].get<StringRef>(), value.value, inputs);
  return value;
}

bool areTensors(const Call &call, const Object &given, StringRef name) {
  if (!given.items().empty() && llvm::all_of(given.items(), [](const Object &item) {
        return item.is<Tensor>() && !isIntegral(item.tensor().dtype);
      }))
    return true;
  call.error({"found ", call.describe(given), " for '", name,
              "', expected a tensor or a list of tensors",
              isIntegral(promote(given.items())) ? ", of real numbers" : ""});
  return false;
}

/// Null after an error.
Value cotangentFor(const Call &call, const Tensor &output, const Object &given) {
  if (given.isNone()) {
    if (call.graph.product(output.shape()) == 1)
      return call.graph.constant(1, output.shape()).value;
    call.error({"found the output ", output,
                ", expected one element; take its sum, or give grad_outputs"});
    return {};
  }
  if (given.is<Tensor>())
    if (Tensor fitted = call.conform(given.tensor(), output); fitted.shape() == output.shape())
      return call.graph.convert(fitted, output.dtype).value;
  call.error({"found ", given, " in grad_outputs, expected a tensor with the shape of ", output});
  return {};
}

Object grad(const Call &call, Arguments arguments) {
  const Object &outputs = arguments[0], &inputs = arguments[1], &given = arguments[2];
  if (!areTensors(call, outputs, "outputs") || !areTensors(call, inputs, "inputs"))
    return {};
  if (!given.isNone() && given.items().size() != outputs.items().size())
    return call.error({"found ", given.items().size(),
                       " grad_outputs, expected one for each of the ", outputs.items().size(),
                       " outputs"});
  SmallVector<Value> values, cotangents, variables;
  for (auto [position, output] : llvm::enumerate(outputs.items())) {
    values.push_back(output.tensor().value);
    cotangents.push_back(
        cotangentFor(call, output.tensor(), given.isNone() ? given : given.items()[position]));
    if (!cotangents.back())
      return {};
  }
  SmallVector<Type> types;
  for (const Object &input : inputs.items()) {
    variables.push_back(input.tensor().value);
    types.push_back(
        fuse::TensorType::get(input.tensor().shape(), call.graph.storageOf(input.tensor().dtype)));
  }
  auto op = call.graph.create<fuse::GradOp>(types, values, cotangents, variables);
  std::vector<Object> gradients;
  for (auto [input, result] : llvm::zip_equal(inputs.items(), op.getGradients())) {
    // Each gets an op of its own, which takes its name.
    const Tensor gradient =
        aliasOf(call.graph, {result, input.tensor().dtype, input.tensor().dotted});
    if (arguments[3].integer() == 0)
      call.graph.create<fuse::DerivativeOp>("detach", gradient.value, ValueRange());
    gradients.emplace_back(gradient);
  }
  return inputs.isList() ? Object(std::move(gradients)) : gradients.front();
}

std::optional<fuse::WeightedMean> findMean(const Call &call, const Tensor &result) {
  std::optional<fuse::WeightedMean> mean = fuse::WeightedMean::of(result.value);
  if (mean && mean->statistics() &&
      call.graph.product(result.shape()) == call.graph.product(mean->product.getType().getShape()))
    return mean;
  call.error({"found ", result,
              ", expected the bf16 result of a product with a softmax, as in softmax(s, -1) @ v, "
              "whose state has not been taken or given"});
  return std::nullopt;
}

Object softmaxState(const Call &call, Arguments arguments) {
  const Tensor &result = arguments[0].tensor();
  const std::optional<fuse::WeightedMean> mean = findMean(call, result);
  if (!mean)
    return {};
  const ValueRange statistics = mean->statistics().getResults();
  return Object(
      std::vector<Object>{call.graph.reshape({mean->takeResult(), DType::F32}, result.shape()),
                          Tensor{statistics[0], DType::F32}, Tensor{statistics[1], DType::F32}});
}

Object withSoftmaxState(const Call &call, Arguments arguments) {
  const Tensor &result = arguments[0].tensor();
  std::optional<fuse::WeightedMean> mean = findMean(call, result);
  if (!mean)
    return {};
  fuse::ReduceOp statistics = mean->statistics();
  const Tensor top{statistics.getResult(0), DType::F32};
  const Tensor models[] = {result, top, top};
  SmallVector<Value> given;
  for (auto [argument, model] : llvm::zip_equal(arguments.drop_front(), models)) {
    const Tensor &tensor = argument.tensor();
    if (!isa<BlockArgument>(tensor.value) || tensor.dtype != DType::F32 ||
        tensor.shape() != model.shape())
      return call.error({"found ", tensor, ", expected a parameter of the kernel that is ",
                         Tensor{model.value, DType::F32}});
    given.push_back(tensor.value);
  }
  statistics->replaceAllUsesWith(ArrayRef(given).drop_front());
  const Value unrounded =
      call.graph.reshape(arguments[1].tensor(), mean->product.getType().getShape()).value;
  if (Operation *view = unrounded.getDefiningOp())
    view->moveBefore(mean->product);
  mean->takeResult(unrounded);
  return aliasOf(call.graph, result);
}

constexpr Primitive kPrimitives[] = {{"_alias", alias},
                                     {"_derived", derived},
                                     {"_grad", grad},
                                     {"_softmax_state", softmaxState},
                                     {"with_softmax_state", withSoftmaxState}};

} // namespace

Tensor aliasOf(Graph &graph, Tensor tensor) {
  tensor.value = graph.create<fuse::ViewOp>(
      fuse::typeOf(tensor.value), tensor.value,
      AffineMap::getMultiDimIdentityMap(tensor.rank(), graph.context()), FloatAttr());
  tensor.slot.reset();
  return tensor;
}

bool isNewInPyTorch(StringRef name, const Tensor &result, Arguments operands) {
  const bool returnsItself =
      name.starts_with("dropout") ||
      llvm::is_contained({"to", "type_as", "float", "half", "bfloat16", "contiguous", "flatten"},
                         name);
  return llvm::any_of(operands, [&](const Object &operand) {
    return llvm::any_of(operand.items(), [&](const Object &item) {
      return item.is<Tensor>() && item.tensor().value == result.value &&
             (!returnsItself || item.tensor().dtype != result.dtype);
    });
  });
}

ArrayRef<Primitive> gradientPrimitives() { return kPrimitives; }

} // namespace fusec::frontend
