#include "Lowering/Sweep.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

namespace {

struct Sharing {
  /// How many threads lie along each direction.
  SmallVector<int64_t> threads;
  /// Each thread's rounds, weighted by how scattered a warp's accesses are.
  double cost = 1;
};

} // namespace

static Sharing share(ArrayRef<int64_t> sizes, int64_t threads, bool isFirst) {
  if (sizes.empty())
    return {};
  Sharing best{.cost = HUGE_VAL};
  for (int64_t along = 1; along <= threads && along < 2 * sizes.front(); along *= 2) {
    Sharing sharing = share(sizes.drop_front(), threads / along, false);
    sharing.threads.insert(sharing.threads.begin(), along);
    sharing.cost *= static_cast<double>(llvm::divideCeilSigned(sizes.front(), along));
    if (isFirst)
      sharing.cost *= 6 + 32.0 / static_cast<double>(std::min<int64_t>(along, 32));
    if (sharing.cost <= best.cost)
      best = sharing;
  }
  return best;
}

Sweep::Sweep(Thread &thread, ArrayRef<unsigned> directions, int64_t width, int64_t maxUnrolled) {
  Variables &variables = thread.variables;
  SmallVector<int64_t> sizes =
      llvm::map_to_vector(directions, [&](unsigned along) { return variables.sizeOf(along); });
  if (!sizes.empty())
    sizes.front() /= width;
  Sharing sharing = share(sizes, thread.workers, true);

  SmallVector<unsigned> shares;
  auto add = [&](SmallVectorImpl<unsigned> &list, const Twine &name, int64_t size, Level level) {
    if (size == 1)
      return variables.constant(0);
    list.push_back(variables.add(name, size, level));
    return variables[list.back()];
  };
  AffineExpr element = add(unrolled, "element", width, Level::Register);
  for (auto [direction, size, threads] : llvm::zip(directions, sizes, sharing.threads)) {
    std::string name = variables.stemOf(direction);
    int64_t rounds = llvm::divideCeilSigned(size, threads);
    int64_t turns = llvm::divideCeilSigned(rounds, maxUnrolled);
    rounds = llvm::divideCeilSigned(rounds, turns);
    maxUnrolled /= rounds;
    AffineExpr place = add(shares, name + "_share", threads, Level::Lane) +
                       add(unrolled, name + "_round", rounds, Level::Register) * threads +
                       add(rolled, name + "_turn", turns, Level::Pass) * (threads * rounds);
    bounds.push_back({place, variables.constant(size)});
    substitution[variables[direction]] =
        direction == directions.front() ? place * width + element : place;
  }
  int64_t spare = llvm::divideCeilSigned(thread.workers, llvm::product_of(sharing.threads));
  bounds.push_back({add(shares, "spare", spare, Level::Lane), variables.constant(1)});
  thread.hoist({}, [&] { thread.bindDigits(shares, variables[thread.number]); });
  llvm::erase_if(bounds, [&](const Bound &bound) { return thread.isCertain(bound); });
  std::reverse(rolled.begin(), rolled.end());
  std::reverse(unrolled.begin(), unrolled.end());
}

} // namespace fusec::lowering
