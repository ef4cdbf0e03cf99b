#include "Scalar/Monoids.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

static constexpr llvm::StringLiteral kSumComponents[] = {"sum"};
static constexpr double kSumIdentity[] = {0};

static constexpr Monoid kMonoids[] = {
    {.name = "sum",
     .components = kSumComponents,
     .identity = kSumIdentity,
     .add = [](double *state, double element) { state[0] += element; },
     .merge = [](double *state, const double *other) { state[0] += other[0]; },
     .join = "add"},
};

const Monoid *findMonoid(llvm::StringRef name) {
  const auto *found = llvm::find_if(kMonoids, [&](const auto &row) { return row.name == name; });
  return found == std::end(kMonoids) ? nullptr : found;
}

} // namespace fusec
