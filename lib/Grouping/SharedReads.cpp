#include "Grouping/SharedReads.h"

#include "Fuse/Marks.h"
#include "Grouping/Hints.h"
#include "Grouping/Order.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

/// A smaller value's operands are still in L2 for the second kernel.
static constexpr double kMinElements = 1 << 21;
/// What computing an operand adds to a product, as a share of the time of reading it.
static constexpr double kStagingShare = 0.4;

/// The bytes of the part's inputs that `roots` need, other than through `stop`.
static double bytesRead(const Part &part, ArrayRef<Value> roots, Value stop) {
  SetVector<Value> found(roots.begin(), roots.end());
  double bytes = 0;
  for (size_t next = 0; next < found.size(); ++next) {
    const Value value = found[next];
    if (part.inputs.contains(value))
      bytes += usualBytesOf(value);
    else if (value != stop)
      found.insert_range(value.getDefiningOp()->getOperands());
  }
  return bytes;
}

/// The bytes that storing `value` saves the parts that compute it.
static double gainOf(Value value, ArrayRef<const Part *> users) {
  const double own = usualBytesOf(value);
  double gain = -own - bytesRead(*users.front(), value, {});
  for (const Part *user : users) {
    const double spared =
        bytesRead(*user, user->stored, {}) - bytesRead(*user, user->stored, value);
    const bool multiplies = llvm::any_of(user->ops, llvm::IsaPred<ContractOp>);
    gain += spared - own + (multiplies && spared > own ? kStagingShare * own : 0);
  }
  // The kernel that stores it can gather the sums.
  return gain +
         (llvm::any_of(users, [](const Part *user) { return onlyReduces(*user); }) ? own : 0);
}

/// Whether one of the `earlier` parts that compute `value` can also do the part's sums.
static bool isGathered(const Part &part, Value value, ArrayRef<const Part *> earlier) {
  return onlyReduces(part) && llvm::any_of(earlier, [&](const Part *other) {
           return usualElementsOf(other->stored.front()) == usualElementsOf(value);
         });
}

SmallVector<Value> findSharedReads(ArrayRef<Part> parts) {
  llvm::MapVector<Value, SmallVector<const Part *>> users;
  for (const Part &part : parts)
    if (llvm::none_of(part.ops, chainOf))
      for (Operation *op : llvm::make_filter_range(part.ops, llvm::IsaPred<MapOp>))
        if (const Value value = op->getResult(0); usualElementsOf(value) >= kMinElements &&
                                                  !isRecomputed(value) &&
                                                  !isGathered(part, value, users.lookup(value)))
          users[value].push_back(&part);
  SmallVector<std::pair<double, Value>> ranked;
  // Between equals, the later one leaves less to repeat.
  for (const auto &[value, its] : llvm::reverse(users))
    if (const double gain = its.size() > 1 ? gainOf(value, its) : 0;
        gain >= usualBytesOf(value) / 2)
      ranked.emplace_back(gain, value);
  std::ranges::stable_sort(ranked, std::greater(), [](const auto &one) { return one.first; });
  SmallVector<Value> chosen;
  DenseSet<const Part *> touched;
  for (Value value : llvm::make_second_range(ranked))
    if (llvm::none_of(users[value], [&](const Part *part) { return touched.contains(part); })) {
      touched.insert_range(users[value]);
      chosen.push_back(value);
    }
  return chosen;
}

} // namespace fusec
