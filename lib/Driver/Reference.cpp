// The interpreter's side of a `Compilation`.

#include "Driver/CompilationState.h"

#include "Interpreter/Compare.h"

using namespace llvm;

namespace fusec {

Compilation::Cost Compilation::referenceCost(ArrayRef<int64_t> dims) const {
  InterpreterCost cost = estimateCost(state->program, dims);
  return {cost.bytes, cost.operations};
}

Error Compilation::runReference(HostCall &call) const {
  Expected<ReferenceOutputs> outputs = interpret(state->program, call);
  if (!outputs)
    return outputs.takeError();
  storeOutputs(state->program, *outputs, call);
  return Error::success();
}

double Compilation::baseBound() const { return baseBoundOf(state->program.getPrecision()); }

Expected<std::vector<Verdict>> Compilation::check(const HostCall &before,
                                                  const HostCall &after) const {
  Expected<std::vector<Comparison>> comparisons =
      checkCall(state->program, before, after, state->rewritten);
  if (!comparisons)
    return comparisons.takeError();
  std::vector<Verdict> verdicts;
  for (const Comparison &comparison : *comparisons)
    verdicts.push_back({comparison.passed(), comparison.describe()});
  return verdicts;
}

} // namespace fusec
