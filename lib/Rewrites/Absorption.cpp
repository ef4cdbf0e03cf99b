// Follows an infinity through its users, to see whether one makes a number of it where a NaN would
// give something else. `sigmoid` does so with both infinities, and a maximum with the negative one.

#include "Fuse/ScatterOps.h"
#include "Rewrites/Fold.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::rewrites {
namespace {

/// Bounds the search, so that compile time stays linear in the program.
constexpr size_t kMaxUses = 64;

/// Null unless `op` folds its elements as a reduction does.
const Monoid *monoidOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, const Monoid *>(op)
      .Case<ReduceOp, ScanOp, ScatterOp>([](auto fold) { return findMonoid(fold.getMonoid()); })
      .Default(nullptr);
}

/// The results of the user if `use` is `value`. Other elements are `other`, unless they are known.
SmallVector<double, 3> resultsFor(OpOperand &use, double value, double other, Operation *alike) {
  Operation *user = use.getOwner();
  if (auto map = dyn_cast<MapOp>(user)) {
    SmallVector<double, 3> operands = llvm::map_to_vector<3>(
        map.getInputs(), [&](Value input) { return constantOf(input).value_or(other); });
    operands[use.getOperandNumber()] = value;
    return {map.getScalarFunction().evaluate(operands.data())};
  }
  if (const Monoid *monoid = monoidOf(user); monoid && user != alike) {
    SmallVector<double, 3> state(monoid->identity);
    for (double element : {other, value})
      monoid->add(state.data(), element);
    state.truncate(user->getNumResults());
    return state;
  }
  return SmallVector<double, 3>(user->getNumResults(),
                                isa<ContractOp, ScanOp>(user) ? value * other : value);
}

} // namespace

bool mayAbsorbInfinity(Value value, Operation *alike) {
  // Each value that can be infinite, and whether negatively.
  llvm::SmallSetVector<std::pair<Value, unsigned>, 16> reached;
  reached.insert({value, false});
  reached.insert({value, true});
  size_t uses = 0;
  for (size_t next = 0; next < reached.size(); ++next) {
    const auto [infinite, isNegative] = reached[next];
    for (OpOperand &use : infinite.getUses()) {
      if (++uses > kMaxUses)
        return true;
      for (double other : {-1, 0, 1})
        for (auto [result, found, withNaN] :
             llvm::zip_equal(use.getOwner()->getResults(),
                             resultsFor(use, isNegative ? -HUGE_VAL : HUGE_VAL, other, alike),
                             resultsFor(use, NAN, other, alike))) {
          if (std::isfinite(found) && found != withNaN && !result.use_empty())
            return true;
          if (std::isinf(found))
            reached.insert({result, found < 0});
        }
    }
  }
  return false;
}

} // namespace fusec::rewrites
