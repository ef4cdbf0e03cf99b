#include "Grouping/Order.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

static constexpr double kMinTerms = 32;

static double largestOf(ArrayRef<Value> values) {
  return values.empty() ? 0 : usualElementsOf(std::ranges::max(values, {}, usualElementsOf));
}

bool onlyReduces(const Part &part) {
  return llvm::all_of(part.ops, llvm::IsaPred<MapOp, ViewOp, ReduceOp, ConstantOp, IotaOp>) &&
         kMinTerms * largestOf(part.stored) <= largestOf(part.inputs.getArrayRef());
}

SmallVector<Part> putInOrder(ArrayRef<Part> parts) {
  DenseMap<Value, size_t> partOf, lastHost;
  for (auto [number, part] : llvm::enumerate(parts)) {
    for (Value value : part.stored)
      partOf[value] = number;
    for (Value input : part.inputs)
      if (usualElementsOf(input) == usualElementsOf(part.stored.front()))
        lastHost[input] = number;
  }
  // A part takes its turn right after the one that is its `due`, unless another needs it sooner.
  SmallVector<size_t> due = llvm::to_vector(llvm::seq(parts.size())), roots = due;
  for (auto [number, part] : llvm::enumerate(parts))
    for (Value input : part.inputs) {
      if (onlyReduces(part) && usualElementsOf(input) == largestOf(part.inputs.getArrayRef()))
        due[number] = std::max(due[number], lastHost.lookup(input));
      // The small steps after a reduction follow it.
      if (partOf.contains(input) && largestOf(part.stored) <= usualElementsOf(input))
        due[number] = std::max(due[number], due[partOf[input]]);
    }
  std::ranges::stable_sort(roots, {},
                           [&](size_t root) { return std::pair(due[root], due[root] != root); });

  SmallVector<Part> result;
  SmallVector<bool> placed(parts.size());
  for (size_t root : roots)
    for (SmallVector<size_t> stack{root}; !stack.empty();) {
      const size_t top = stack.back();
      const auto *missing = llvm::find_if(parts[top].inputs, [&](Value input) {
        return partOf.contains(input) && !placed[partOf[input]];
      });
      if (missing != parts[top].inputs.end())
        stack.push_back(partOf[*missing]);
      else if (!std::exchange(placed[stack.pop_back_val()], true))
        result.push_back(parts[top]);
    }
  return result;
}

SetVector<Operation *> dependentsOf(ArrayRef<Operation *> ops) {
  SetVector<Operation *> found(llvm::from_range, ops);
  for (size_t next = 0; next < found.size(); ++next)
    found.insert_range(found[next]->getUsers());
  return found;
}

Operation *moveToEnd(const SetVector<Operation *> &dependents) {
  Block *block = dependents.front()->getBlock();
  const auto moved = llvm::filter_to_vector(llvm::make_pointer_range(block->without_terminator()),
                                            [&](Operation *op) { return dependents.contains(op); });
  for (Operation *op : moved)
    op->moveBefore(block->getTerminator());
  return moved.front();
}

} // namespace fusec
