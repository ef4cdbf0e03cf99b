#include "Grouping/TakeBack.h"

#include "Grouping/Hints.h"
#include "Grouping/Objection.h"
#include "Grouping/RoughCost.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// The most kernels that compute a value again in place of reading it.
static constexpr size_t kMaxRepeaters = 4;

/// Whether the kernel stores pairs of what it reads. Their memory grows with the square of the
/// inputs', so they are worth computing again at any price.
static bool storesPairs(const Part &part) {
  constexpr double kLeastBytes = 16 << 20, kLeastGrowth = 256;
  const double read = llvm::sum_of(llvm::map_range(part.inputs, usualBytesOf));
  return llvm::none_of(part.ops, llvm::IsaPred<ContractOp>) &&
         usualBytesOf(part.stored.front()) > std::max(kLeastBytes, kLeastGrowth * read);
}

/// Has `users` compute the values of `part` for themselves, if that is faster or spares pairs.
static bool tryTakeBack(Stores &stores, const Part &part, ArrayRef<Part *> users) {
  auto isProduct = llvm::IsaPred<ContractOp>;
  auto isSettled = [](const Part *one) { return isFixed(*one) || hasChain(*one); };
  if (isSettled(&part) || llvm::any_of(users, isSettled))
    return false;
  if (llvm::any_of(part.stored,
                   [&](Value value) { return stores.reasons.lookup(value).empty(); }) ||
      llvm::any_of(
          part.stored,
          [&](Value value) { return isPinned(value) || stores.settled.contains(value); }) ||
      users.size() > (llvm::any_of(part.ops, isProduct) ? 1 : kMaxRepeaters))
    return false;
  if (stores.constants.contains(part.stored.front()) && llvm::any_of(users, [&](const Part *user) {
        return !stores.constants.contains(user->stored.front());
      }))
    return false;
  // Kernels that each find an extreme, or a statistic of its elements, may round them differently.
  auto findsExtreme = [](const Part *one) {
    return llvm::any_of(one->ops,
                        [](Operation *op) { return llvm::any_of(op->getResults(), isExtremum); });
  };
  if (users.size() > 1 && (findsExtreme(&part) ||
                           (llvm::any_of(part.ops, isFold) && llvm::any_of(users, findsExtreme))))
    return false;
  double saved = storesPairs(part) ? HUGE_VAL : roughCycles(stores.graphOf(part.stored));
  for (const Part *user : users)
    saved += roughCycles(stores.graphOf(user->stored));
  const auto before = llvm::map_to_vector(part.stored, [&](Value value) {
    const auto entry = std::pair(value, stores.reasons.lookup(value));
    stores.reasons.erase(value);
    return entry;
  });
  const bool pays = llvm::all_of(users, [&](const Part *user) {
    if (fullness(stores.gather(user->stored)) > 1)
      return false;
    const LoopGraph graph = stores.graphOf(user->stored);
    return !findObjection(
               graph, [](Value) { return false; }, [] { return true; }, /*allowsRepeats=*/true) &&
           (saved -= roughCycles(graph)) > 0;
  });
  if (!pays) {
    stores.reasons.insert_range(before);
    return false;
  }
  for (Part *user : users)
    *user = stores.gather(user->stored);
  return true;
}

SmallVector<Part> takeBack(Stores &stores, SmallVector<Part> all) {
  DenseMap<Value, SetVector<Part *>> readers;
  for (Part &part : all)
    for (Value input : part.inputs)
      readers[input].insert(&part);
  for (bool again = true; std::exchange(again, false);)
    for (Part &part : llvm::reverse(all)) {
      SetVector<Part *> users;
      for (Value value : part.stored)
        users.insert_range(readers[value]);
      if (users.empty() || !tryTakeBack(stores, part, users.getArrayRef()))
        continue;
      for (Value input : part.inputs) {
        readers[input].remove(&part);
        for (Part *user : users)
          if (user->inputs.contains(input))
            readers[input].insert(user);
      }
      part = {};
      again = true;
    }
  llvm::erase_if(all, [](const Part &part) { return part.stored.empty(); });
  return all;
}

} // namespace fusec
