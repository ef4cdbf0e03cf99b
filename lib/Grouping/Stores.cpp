#include "Grouping/Stores.h"

#include "Fuse/Constants.h"
#include "Fuse/Marks.h"
#include "Fuse/ScatterOps.h"
#include "Grouping/Hints.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// These bound the size of a kernel, so that it has a schedule and compile time stays linear: its
/// ops, its reductions, which may each repeat the work before them, and its maps' instructions.
static constexpr double kMaxOps = 160, kMaxFolds = 12, kMaxInstructions = 1500;
/// A kernel's arguments have 4 KB in all. A value that needs more tensors is stored, so the op
/// that passes this number, with up to three operands, needs at most three times as many.
static constexpr double kMaxTensors = 128;

Stores::Stores(ProgramOp program) : constants(findConstants(program)) {}

void Stores::store(Value value, const std::string &reason) {
  if (!inMemory(value)) {
    reasons[value] = reason;
    unreviewed.push_back(value);
  }
}

Part Stores::gather(ArrayRef<Value> stored) const {
  Part part{.stored = llvm::to_vector(stored)};
  SetVector<Operation *> ops;
  for (Value value : stored) {
    ops.insert(value.getDefiningOp());
    if (part.declined.empty() || (isRecomputed(value) && !reasons.lookup(value).empty()))
      part.declined = reasons.lookup(value);
  }
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : ops[next]->getOperands()) {
      if (inMemory(operand) && !llvm::is_contained(stored, operand))
        part.inputs.insert(operand);
      else
        ops.insert(operand.getDefiningOp());
    }
  part.ops.assign(ops.begin(), ops.end());
  llvm::sort(part.ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return part;
}

bool isFold(Operation *op) { return isa<ReduceOp, ContractOp, ScanOp>(op); }

bool hasChain(const Part &part) { return llvm::any_of(part.ops, chainOf); }

bool isFixed(const Part &part) { return fuse::isFixed(part.stored.front().getDefiningOp()); }

static double countTensors(const Part &part) {
  return static_cast<double>(part.inputs.size() + part.stored.size());
}

double fullness(const Part &part) {
  double ops = 0, folds = 0, instructions = 0;
  // A chain has been found to fit.
  for (Operation *op : llvm::make_filter_range(part.ops, std::not_fn(chainOf))) {
    ++ops;
    folds += isFold(op);
    if (auto map = dyn_cast<MapOp>(op))
      instructions += map.getScalarFunction().cost;
  }
  return std::max({ops / kMaxOps, folds / kMaxFolds, instructions / kMaxInstructions,
                   countTensors(part) / kMaxTensors});
}

bool takesTooMany(const Part &part) { return countTensors(part) > kMaxTensors; }

} // namespace fusec
