#include "Interpreter/Interpreter.h"

#include "Fuse/IndexExpr.h"
#include "Interpreter/Evaluator.h"
#include "Plan/Elements.h"
#include "Support/Failure.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec {
namespace {

/// In floating point, since a size that is only being estimated may be past any integer.
double countAt(ArrayRef<AffineExpr> shape, ArrayRef<int64_t> dims) {
  double count = 1;
  for (AffineExpr size : shape)
    count *= static_cast<double>(std::max<int64_t>(evaluate(size, {}, dims), 0));
  return count;
}

double countAt(Value value, ArrayRef<int64_t> dims) {
  return countAt(typeOf(value).getShape(), dims);
}

llvm::Error checkFit(ProgramOp program, const HostCall &call) {
  auto refuse = [](const auto &...arguments) {
    return llvm::createStringError(llvm::formatv(arguments...).str());
  };
  SignatureAttr signature = program.getSignature();
  if (!program.getOps<GroupOp>().empty())
    return refuse("the interpreter runs a program only before it is grouped");
  if (call.dims.size() != signature.getDims().size())
    return refuse("found {0} open dimensions, expected {1}", call.dims.size(),
                  signature.getDims().size());
  if (call.params.size() != signature.getParams().size())
    return refuse("found {0} parameters, expected {1}", call.params.size(),
                  signature.getParams().size());
  for (auto [dim, size] : llvm::zip(signature.getDims(), call.dims))
    if (size < 0)
      return refuse("the dimension '{0}' is {1}, expected 0 or more", dim.getName(), size);
  for (RequirementAttr requirement : signature.getRequirements())
    if (evaluate(requirement.getSize(), {}, call.dims) < 0)
      return refuse("{0}", requirement.getMessage());
  for (auto [port, param] : llvm::zip(signature.getParams(), call.params)) {
    double bytes = countAt(port.getType().getShape(), call.dims) * port.getType().getElementBytes();
    if (param.element != elementTypeOf(port.getType()))
      return refuse("the parameter '{0}' has the wrong element type", port.getName());
    if (static_cast<double>(param.bytes.size()) != bytes)
      return refuse("the parameter '{0}' has {1} bytes, expected {2:f0}", port.getName(),
                    param.bytes.size(), bytes);
  }
  return llvm::Error::success();
}

/// The ports that the program's terminator yields to.
SmallVector<PortAttr> outputPortsOf(ProgramOp program) {
  SmallVector<PortAttr> ports(program.getSignature().getResults());
  llvm::copy_if(program.getSignature().getParams(), std::back_inserter(ports),
                [](PortAttr port) { return port.getMut(); });
  return ports;
}

} // namespace

llvm::Expected<ReferenceOutputs> interpret(ProgramOp program, const HostCall &call,
                                           Arithmetic arithmetic) {
  if (llvm::Error error = checkFit(program, call))
    return error;
  Evaluator evaluator(program, call, arithmetic);
  walkWithLiveness(
      program, [&](Operation *op) { evaluator.evaluate(op); },
      [&](Value value) { evaluator.release(value); });
  if (!evaluator.firstBadIndex.empty())
    return fail(Fault::Index, "{0}", evaluator.firstBadIndex);

  ReferenceOutputs outputs;
  SmallVector<PortAttr> ports = outputPortsOf(program);
  for (auto [value, port] : llvm::zip_equal(program.getBody()->back().getOperands(), ports)) {
    const LazyTensor &tensor = evaluator.tensorOf(value);
    ReferenceTensor output{.shape = {tensor.shape.begin(), tensor.shape.end()},
                           .values = tensor.gather(),
                           .element = elementTypeOf(port.getType()),
                           .name = port.getName().str()};
    if (arithmetic != Arithmetic::Float64 && !isInteger(output.element))
      for (double &element : output.values)
        element = roundTo(output.element, element);
    outputs.push_back(std::move(output));
  }
  return outputs;
}

void storeOutputs(ProgramOp program, const ReferenceOutputs &outputs, HostCall &call) {
  auto next = outputs.begin();
  call.results.resize(program.getSignature().getResults().size());
  for (HostTensor &result : call.results)
    result = toHostTensor(*next++);
  for (auto [port, param] : llvm::zip_equal(program.getSignature().getParams(), call.params))
    if (port.getMut())
      param = toHostTensor(*next++);
}

InterpreterCost estimateCost(ProgramOp program, ArrayRef<int64_t> dims) {
  // A view holds on to its source's elements for as long as it lives.
  DenseMap<Value, Value> storageOf;
  DenseMap<Value, int64_t> holders;
  double held = 0, peak = 0, operations = 0;
  auto allocate = [&](Value value) {
    storageOf[value] = value;
    holders[value] = 1;
    held += countAt(value, dims);
    operations += countAt(value, dims);
    peak = std::max(peak, held);
  };
  auto visit = [&](Operation *op) {
    if (auto view = dyn_cast<ViewOp>(op)) {
      if (Value storage = storageOf.lookup(view.getSource())) {
        storageOf[view] = storage;
        ++holders[storage];
        // Stacked views may copy the source first.
        if (storage != view.getSource())
          peak = std::max(peak, held + 2 * countAt(storage, dims));
      }
      return;
    }
    if (auto contract = dyn_cast<ContractOp>(op))
      operations += countAt(contract.getTermShape(), dims);
    else if (isa<ReduceOp, ScatterOp>(op))
      operations += countAt(op->getOperand(0), dims);
    if (!isa<ConstantOp, IotaOp>(op))
      llvm::for_each(op->getResults(), allocate);
  };
  llvm::for_each(program.getBody()->getArguments(), allocate);
  walkWithLiveness(program, visit, [&](Value value) {
    if (Value storage = storageOf.lookup(value); storage && --holders[storage] == 0)
      held -= countAt(storage, dims);
  });
  llvm::for_each(program.getBody()->back().getOperands(), allocate);
  return {.bytes = peak * sizeof(double), .operations = operations};
}

std::vector<double> toDoubles(const HostTensor &tensor) {
  std::vector<double> values(countElements(tensor));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = isInteger(tensor.element) ? cellOfInteger(tensor.element, loadInteger(tensor, i))
                                          : loadElement(tensor, i);
  return values;
}

HostTensor toHostTensor(const ReferenceTensor &tensor) {
  HostTensor result{tensor.element, tensor.shape,
                    std::vector<std::byte>(tensor.values.size() * bytesOf(tensor.element))};
  for (int64_t i = 0; i < std::ssize(tensor.values); ++i)
    if (isInteger(tensor.element))
      storeInteger(result, i, integerIn(tensor.element, tensor.values[i]));
    else
      storeElement(result, i, tensor.values[i]);
  return result;
}

} // namespace fusec
