#include "Loops/Sharing.h"

#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cmath>

using llvm::divideCeilSigned;

namespace fusec {

/// Doubles the threads of whichever direction but the first wastes the least by that, until there
/// are no more. Returns the steps that each thread then takes.
static double spread(llvm::ArrayRef<int64_t> sizes, llvm::MutableArrayRef<Share> shares,
                     int64_t threads) {
  auto steps = [&](size_t along, int64_t times = 1) {
    const auto count = static_cast<uint64_t>(shares[along].threads * times);
    const uint64_t quotient = (sizes[along] + count - 1) >> std::countr_zero(count);
    return static_cast<double>(quotient);
  };
  for (; threads > 1; threads /= 2) {
    size_t best = 0;
    double gain = 1;
    for (size_t along = 1; along < sizes.size(); ++along)
      if (double its = steps(along) / steps(along, 2); its > gain) {
        best = along;
        gain = its;
      }
    if (best == 0)
      break;
    shares[best].threads *= 2;
  }
  double all = 1;
  for (size_t along = 0; along < sizes.size(); ++along)
    all *= steps(along);
  return all;
}

llvm::SmallVector<Share> shareOut(llvm::ArrayRef<int64_t> sizes, int64_t threads,
                                  int64_t maxRounds) {
  llvm::SmallVector<Share> best;
  double least = HUGE_VAL;
  for (int64_t first = 1; !sizes.empty() && first <= threads && first < 2 * sizes.front();
       first *= 2) {
    llvm::SmallVector<Share> shares(sizes.size());
    shares.front().threads = first;
    // A step costs more the more scattered a warp's accesses are.
    double cost = spread(sizes, shares, threads / first) *
                  (6 + 32.0 / static_cast<double>(std::min<int64_t>(first, 32)));
    if (cost <= least) {
      best = shares;
      least = cost;
    }
  }
  for (auto [size, share] : llvm::zip(sizes, best)) {
    int64_t steps = divideCeilSigned(size, share.threads);
    share.turns = divideCeilSigned(steps, maxRounds);
    share.rounds = divideCeilSigned(steps, share.turns);
    maxRounds /= share.rounds;
  }
  return best;
}

} // namespace fusec
