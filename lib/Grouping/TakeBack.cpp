#include "Grouping/TakeBack.h"

#include "Fuse/Elements.h"
#include "Fuse/ScatterOps.h"
#include "Grouping/Hints.h"
#include "Grouping/Objection.h"
#include "Grouping/RoughCost.h"
#include "Loops/Budgets.h"
#include "Loops/Legality.h"
#include "Loops/Work.h"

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

/// Whether the part is a scan whose rows a warp can hold, and whose results only kernels need.
static bool isShortScan(const Part &part) {
  auto scan = part.stored.front().getDefiningOp<ScanOp>();
  if (!scan || llvm::any_of(scan->getUsers(), llvm::IsaPred<YieldOp>))
    return false;
  const ArrayRef<AffineExpr> shape = scan.getType().getShape();
  const bool isAlongMemory =
      llvm::all_of(shape.drop_front(scan.getAxis() + 1), [](AffineExpr size) { return size == 1; });
  const int64_t length = asConstant(shape[scan.getAxis()]).value_or(0);
  // Only a store wraps a byte around.
  return length > 1 && length <= (isAlongMemory ? kMaxWarpScan : kMaxLoneScan) &&
         scan.getType().getElementBytes() > 1;
}

/// Whether its scans, if it has any, run along one row, of which a thread can hold and unroll its
/// share.
static bool holdsScans(const LoopGraph &graph) {
  constexpr double kMaxHeld = 112, kMaxInstructions = 5000;
  const IndexSet row = scannedAxes(graph);
  if (row.empty())
    return true;
  // Beside a reduction that is broadcast back along other axes, few blocks may remain.
  const IndexSet broadcast = broadcastAxes(graph);
  if (broadcast != row && graph.points(graph.storeAxes - broadcast) <
                              2 * static_cast<double>(graph.target().multiprocessors))
    return false;
  const double share = graph.points(row) / (graph.points(row) > kMaxLoneScan ? 32 : 1);
  double held = 0, instructions = 0;
  for (const Node &node : graph.nodes) {
    if (node.kind == Node::Kind::Contract ||
        (node.kind == Node::Kind::Scan && setOf(node.folded) != row))
      return false;
    if (!node.termAxes().intersects(row))
      continue;
    const bool isHeld = node.kind == Node::Kind::Load || node.source || node.folds();
    held += isHeld ? share * fuse::registerBytesOf(node.value) / 4 : 0;
    instructions += share * (1 + costOf(node));
  }
  return held <= kMaxHeld && instructions <= kMaxInstructions;
}

/// Has `users` compute the values of `part` for themselves, if that is faster or spares pairs.
static bool tryTakeBack(Stores &stores, const Part &part, ArrayRef<Part *> users) {
  auto isProduct = llvm::IsaPred<ContractOp>;
  auto isSettled = [](const Part *one) { return isFixed(*one) || hasChain(*one); };
  if ((isSettled(&part) && !isShortScan(part)) || llvm::any_of(users, isSettled))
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
    return holdsScans(graph) &&
           !findObjection(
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
