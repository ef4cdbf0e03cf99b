#include "Probes.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fusec::test {

void Probe::check(llvm::ArrayRef<float> found) const {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const bool right =
        std::isnan(expected[i])
            ? std::isnan(found[i])
            : found[i] == expected[i] ||
                  (std::isfinite(expected[i]) && std::abs(found[i] - expected[i]) <= tolerances[i]);
    ASSERT_TRUE(right) << kernel.name << ": output " << i << " is " << found[i] << ", not "
                       << expected[i] << " within " << tolerances[i];
  }
}

const std::vector<Probe> &allProbes() {
  static const std::vector<Probe> probes = [] {
    std::vector<Probe> all;
    addScalarProbes(all);
    addMatrixProbes(all);
    addCopyProbes(all);
    return all;
  }();
  return probes;
}

} // namespace fusec::test
