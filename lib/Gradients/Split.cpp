#include "Gradients/Split.h"

#include "Gradients/Extrema.h"
#include "Gradients/Passes.h"
#include "Gradients/Saving.h"
#include "Gradients/WeightedMeans.h"
#include "Support/Failure.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace fusec::fuse;
using llvm::Error;
using llvm::Expected;

namespace fusec::gradients {
namespace {

using Ports = SmallVector<PortAttr>;

class Splitter {
public:
  Splitter(ProgramOp program, const SplitRequest &request)
      : program(program), request(request), body(*program.getBody()), yield(body.getTerminator()),
        signature(program.getSignature()) {
    for (PortAttr port :
         llvm::concat<const PortAttr>(signature.getParams(), signature.getResults()))
      names.insert(port.getName());
    for (OpenDimAttr dim : signature.getDims())
      names.insert(dim.getName());
  }

  Expected<std::string> run() {
    const size_t outputs = yield->getNumOperands();
    if (Error error = addGradients())
      return error;
    DenseSet<Operation *> kept;
    for (ContractOp product : llvm::to_vector(body.getOps<ContractOp>()))
      if (const auto mean = WeightedMean::of(product);
          request.saves && mean && isWorthKeeping(*mean)) {
        mean->takeResult();
        kept.insert(mean->statistics());
      }
    if (Error error = differentiate(program))
      return error;
    if (request.saves)
      pinScores(kept);

    SmallVector<Value> forward(yield->getOperands().take_front(outputs));
    const SmallVector<Value> gradients(yield->getOperands().drop_front(outputs));
    const SmallVector<Saved> saved =
        chooseSaved(program, findNeeded(gradients), !request.saves, kept);
    Ports savedPorts;
    for (const Saved &one : saved) {
      const StringRef name = nameOf(one.value);
      savedPorts.push_back(portFor("saved_" + (name.empty() ? "value" : name.str()), one.value));
    }
    std::string report = explain(saved, savedPorts, gradients);
    if (request.backward)
      keepBackward(saved, savedPorts, gradients);
    else
      keepForward(saved, savedPorts, forward);
    return report;
  }

private:
  /// A softmax from a saved maximum and sum adds up to 1 only on the very same elements.
  void pinScores(const DenseSet<Operation *> &kept) {
    DenseSet<Value> pinned;
    for (ReduceOp reduce : llvm::to_vector(body.getOps<ReduceOp>())) {
      if (kept.contains(reduce)) {
        pinUnrounded(reduce.getOperand(0), pinned);
      } else if (reduce.getMonoid() == "logsumexp") {
        pin(reduce.getOperand(0), pinned);
        pinShift(reduce.getOperand(0));
      }
    }
    const auto products = llvm::to_vector(body.getOps<ContractOp>());
    for (ContractOp product : llvm::reverse(products))
      for (unsigned side = 0; side < 2 && pinned.contains(product) && isCheap(product); ++side)
        pin(product.getOperand(side), pinned);
  }

  PortAttr portFor(std::string name, Value value, PortAttr layout = {}) {
    while (!names.insert(name).second)
      name += '_';
    return PortAttr::get(program.getContext(), name, layout ? layout.getType() : typeOf(value),
                         false, false, layout && layout.getChannelsLast(),
                         layout && layout.getLeading());
  }

  void setPorts(ArrayRef<PortAttr> params, ArrayRef<PortAttr> results) {
    program.setSignatureAttr(SignatureAttr::get(program.getContext(), signature.getDims(), params,
                                                results, signature.getRequirements(),
                                                signature.getSeeded()));
  }

  /// Adds a parameter for each result's gradient, and yields the wanted ones last.
  Error addGradients() {
    ArrayRef<PortAttr> params = signature.getParams();
    SmallVector<Value> inputs, outputs, cotangents;
    for (const std::string &name : request.parameters) {
      const auto *port = llvm::find_if(params, [&](PortAttr one) { return one.getName() == name; });
      if (port == params.end())
        return fail(Fault::Input, "{0} has no parameter '{1}' to take a gradient by; it has {2}",
                    program.getName(), name,
                    llvm::join(llvm::map_range(params, std::mem_fn(&PortAttr::getName)), ", "));
      const Value input = body.getArgument(port - params.begin());
      if (llvm::is_contained(inputs, input))
        return fail(Fault::Input, "the gradient by '{0}' is asked for twice", name);
      if (port->getMut() || !isa<FloatType>(elementOf(input)))
        return fail(Fault::Input, "'{0}' has no gradient, since it {1}", name,
                    port->getMut() ? "is updated in place" : "holds integers");
      inputs.push_back(input);
      gradientPorts.push_back(portFor("grad_" + name, input, *port));
    }
    for (auto [port, output] : llvm::zip(signature.getResults(), yield->getOperands())) {
      if (!isa<FloatType>(port.getType().getElementType()))
        continue;
      outputs.push_back(output);
      cotangentPorts.push_back(portFor("grad_" + port.getName().str(), output, port));
      cotangents.push_back(body.addArgument(port.getType(), program.getLoc()));
    }
    if (outputs.empty())
      return fail(Fault::Input, "{0} returns nothing that has a gradient", program.getName());
    setPorts(llvm::to_vector_of<PortAttr>(llvm::concat<const PortAttr>(params, cotangentPorts)),
             {});
    OpBuilder builder(yield);
    auto grad = GradOp::create(builder, program.getLoc(), ValueRange(inputs).getTypes(), outputs,
                               cotangents, inputs);
    yield->insertOperands(yield->getNumOperands(), grad.getGradients());
    return Error::success();
  }

  /// What the backward pass reads that does not depend on a result's gradient.
  SmallVector<Value> findNeeded(ArrayRef<Value> gradients) {
    DenseSet<Value> late;
    late.insert_range(body.getArguments().take_back(cotangentPorts.size()));
    auto isLate = [&](Value value) { return late.contains(value); };
    SmallVector<Value> needed(gradients);
    for (Operation &op : body.without_terminator())
      if (llvm::any_of(op.getOperands(), isLate)) {
        late.insert_range(op.getResults());
        llvm::append_range(needed, op.getOperands());
      }
    llvm::erase_if(needed, isLate);
    return needed;
  }

  std::string explain(ArrayRef<Saved> saved, ArrayRef<PortAttr> ports, ArrayRef<Value> gradients) {
    std::string text;
    DenseSet<Value> read(gradients.begin(), gradients.end()), computed;
    computed.insert_range(yield->getOperands().drop_back(gradients.size()));
    for (auto [one, port] : llvm::zip_equal(saved, ports))
      text += llvm::formatv("saves {0} ({1:F1} MB): {2}\n", port.getName(),
                            usualElementsOf(one.value) * port.getType().getElementBytes() / 1e6,
                            one.reason);
    DenseSet<Value> given;
    given.insert_range(llvm::map_range(saved, std::mem_fn(&Saved::value)));
    SetVector<StringRef> again;
    for (Operation &op : llvm::reverse(body.without_terminator()))
      for (Value result : op.getResults()) {
        const bool inBackward = read.contains(result) && !given.contains(result);
        if (inBackward)
          read.insert_range(op.getOperands());
        if (computed.contains(result))
          computed.insert_range(op.getOperands());
        if (inBackward && computed.contains(result) && isa<MapOp, ReduceOp, ContractOp>(op))
          again.insert(nameOf(result));
      }
    if (saved.empty())
      text += "saves nothing\n";
    if (!again.empty())
      text += llvm::formatv("computes again{0}: {1}\n",
                            request.saves ? ", which is cheaper than saving" : "",
                            llvm::join(llvm::reverse(again), ", "));
    return text;
  }

  void finish(StringRef suffix, ArrayRef<Value> yielded) {
    yield->setOperands(yielded);
    eraseUnused(body);
    program.setName((program.getName() + suffix).str());
  }

  void keepForward(ArrayRef<Saved> saved, ArrayRef<PortAttr> ports, SmallVector<Value> yielded) {
    Ports results(signature.getResults());
    auto values = llvm::map_to_vector(saved, std::mem_fn(&Saved::value));
    yielded.insert(yielded.begin() + results.size(), values.begin(), values.end());
    llvm::append_range(results, ports);
    finish("_forward", yielded);
    body.eraseArguments(signature.getParams().size(), cotangentPorts.size());
    setPorts(signature.getParams(), results);
  }

  void keepBackward(ArrayRef<Saved> saved, ArrayRef<PortAttr> ports, ArrayRef<Value> gradients) {
    Ports params;
    for (PortAttr port : signature.getParams())
      params.push_back(PortAttr::get(program.getContext(), port.getName(), port.getType(), false,
                                     port.getByValue(), port.getChannelsLast(), port.getLeading()));
    yield->setOperands(gradients);
    for (auto [one, port] : llvm::zip_equal(saved, ports)) {
      Value(one.value).replaceAllUsesWith(
          body.insertArgument(params.size(), port.getType(), program.getLoc()));
      params.push_back(port);
    }
    llvm::append_range(params, cotangentPorts);
    finish("_backward", llvm::to_vector(yield->getOperands()));
    setPorts(params, gradientPorts);
  }

  ProgramOp program;
  const SplitRequest &request;
  Block &body;
  Operation *yield;
  /// As the spec has it.
  const SignatureAttr signature;
  llvm::StringSet<> names;
  Ports cotangentPorts, gradientPorts;
};

} // namespace
} // namespace fusec::gradients

Expected<std::string> fusec::splitPasses(ProgramOp program, const SplitRequest &request) {
  return gradients::Splitter(program, request).run();
}
