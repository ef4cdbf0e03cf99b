#include "Grouping/Siblings.h"

#include "Fuse/Elements.h"
#include "Grouping/Order.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// A smaller tensor is still in L2 for the second sum, and a shorter sum is about as dear to store.
static constexpr double kMinElements = 1 << 21, kMinTerms = 8;

/// The one sum that the part spends its time on, if that is all it does.
static ReduceOp soleSumOf(const Part &part) {
  SmallVector<ReduceOp> sums;
  for (Operation *op : part.ops) {
    auto sum = dyn_cast<ReduceOp>(op);
    if (isa<ContractOp>(op))
      return {};
    if (sum && sum.getMonoid() == "sum" && !fuse::isInteger(sum.getResult(0)) &&
        usualElementsOf(sum.getOperand(0)) >= kMinElements)
      sums.push_back(sum);
  }
  if (sums.empty())
    return {};
  const double limit = usualElementsOf(sums.back().getOperand(0)) / kMinTerms;
  const bool isSmall =
      usualElementsOf(sums.back().getResult(0)) <= limit &&
      llvm::all_of(part.stored, [&](Value value) { return usualElementsOf(value) <= limit; });
  return isSmall ? sums.back() : ReduceOp();
}

static bool foldAlike(ReduceOp first, ReduceOp second) {
  return first.getAxes() == second.getAxes() &&
         typeOf(first.getOperand(0)).getShape() == typeOf(second.getOperand(0)).getShape() &&
         registerTypeOf(first.getResult(0)) == registerTypeOf(second.getResult(0));
}

/// The long sums of one kernel. Apart, each would get only some of its threads, and read for
/// itself.
static void findWithin(const Part &part, DenseSet<Operation *> &seen,
                       SmallVector<Siblings> &families) {
  if (llvm::any_of(part.ops, llvm::IsaPred<ContractOp>))
    return;
  SmallVector<Siblings> own;
  for (Operation *op : part.ops) {
    auto sum = dyn_cast<ReduceOp>(op);
    if (!sum || sum.getMonoid() != "sum" || fuse::isInteger(sum.getResult(0)) ||
        usualElementsOf(part.stored.front()) >
            std::max(usualElementsOf(sum.getResult(0)), kMaxSpanningResults) ||
        usualElementsOf(sum.getOperand(0)) <
            kMinSpanningTerms * usualElementsOf(sum.getResult(0)) ||
        seen.contains(op))
      continue;
    auto *family = llvm::find_if(own, [&](const Siblings &one) {
      return one.size() < kMaxSums && foldAlike(one.front(), sum);
    });
    (family == own.end() ? own.emplace_back() : *family).push_back(sum);
  }
  for (const Siblings &family : own)
    if (family.size() > 1) {
      seen.insert_range(family);
      families.push_back(family);
    }
}

SmallVector<Siblings> findSiblings(ArrayRef<Part> parts) {
  SmallVector<Siblings> families;
  DenseMap<Value, SmallVector<size_t, 1>> readers;
  DenseSet<Operation *> seen;
  for (const Part &part : parts) {
    ReduceOp sum = soleSumOf(part);
    if (!sum || !seen.insert(sum).second)
      continue;
    auto admits = [&](size_t number) {
      return families[number].size() < kMaxSums && foldAlike(families[number].front(), sum);
    };
    std::optional<size_t> joined;
    const auto large = llvm::filter_to_vector(part.inputs, [&](Value input) {
      return usualElementsOf(input) >= usualElementsOf(sum.getOperand(0));
    });
    for (Value input : large)
      if (const auto *found = llvm::find_if(readers[input], admits); found != readers[input].end())
        joined = *found;
    if (!joined) {
      for (Value input : large)
        readers[input].push_back(families.size());
      families.emplace_back();
    }
    families[joined.value_or(families.size() - 1)].push_back(sum);
  }
  llvm::erase_if(families, [](const Siblings &family) { return family.size() < 2; });
  seen.clear();
  for (const Siblings &family : families)
    seen.insert_range(family);
  for (const Part &part : parts)
    findWithin(part, seen, families);
  return families;
}

void joinSiblings(const Siblings &family) {
  // Earlier joins may have made one of them need another.
  Siblings sums;
  SetVector<Operation *> later;
  for (ReduceOp sum : family) {
    const SetVector<Operation *> own = dependentsOf({sum});
    if (later.contains(sum) || llvm::any_of(sums, [&](ReduceOp one) { return own.contains(one); }))
      continue;
    sums.push_back(sum);
    later.insert_range(own);
  }
  if (sums.size() < 2)
    return;
  // What needs any of them moves behind all the rest, which holds all their terms.
  OpBuilder builder(moveToEnd(later));
  const auto terms = llvm::map_to_vector(sums, [](ReduceOp sum) { return sum.getOperand(0); });
  const auto types =
      llvm::map_to_vector(sums, [](ReduceOp sum) { return sum.getResult(0).getType(); });
  auto all = ReduceOp::create(builder, sums.front().getLoc(), types, monoidOfSums(sums.size()).name,
                              terms, sums.front().getAxes());
  for (auto [sum, state] : llvm::zip(sums, all.getStates()))
    sum.getResult(0).replaceAllUsesWith(state);
  for (ReduceOp sum : sums)
    sum.erase();
}

} // namespace fusec
