#include "Lowering/Sweep.h"

#include "Loops/Sharing.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

Sweep::Sweep(Thread &thread, ArrayRef<unsigned> directions, int64_t width, int64_t maxUnrolled) {
  Variables &variables = thread.variables;
  SmallVector<int64_t> sizes =
      llvm::map_to_vector(directions, [&](unsigned along) { return variables.sizeOf(along); });
  if (!sizes.empty())
    sizes.front() /= width;
  int64_t used = 1;

  SmallVector<unsigned> shares;
  auto add = [&](SmallVectorImpl<unsigned> &list, const Twine &name, int64_t size, Level level) {
    if (size == 1)
      return variables.constant(0);
    list.push_back(variables.add(name, size, level));
    return variables[list.back()];
  };
  AffineExpr element = add(unrolled, "element", width, Level::Register);
  for (auto [direction, size, share] :
       llvm::zip(directions, sizes, shareOut(sizes, thread.workers, maxUnrolled))) {
    const std::string name = variables.stemOf(direction);
    const auto [threads, rounds, turns] = share;
    used *= threads;
    AffineExpr place = add(shares, name + "_share", threads, Level::Lane) +
                       add(unrolled, name + "_round", rounds, Level::Register) * threads +
                       add(rolled, name + "_turn", turns, Level::Pass) * (threads * rounds);
    bounds.push_back({place, variables.constant(size)});
    substitution[variables[direction]] =
        direction == directions.front() ? place * width + element : place;
  }
  int64_t spare = llvm::divideCeilSigned(thread.workers, used);
  bounds.push_back({add(shares, "spare", spare, Level::Lane), variables.constant(1)});
  thread.hoist({}, [&] { thread.bindDigits(shares, variables[thread.number]); });
  llvm::erase_if(bounds, [&](const Bound &bound) { return thread.isCertain(bound); });
  std::reverse(rolled.begin(), rolled.end());
  std::reverse(unrolled.begin(), unrolled.end());
}

} // namespace fusec::lowering
