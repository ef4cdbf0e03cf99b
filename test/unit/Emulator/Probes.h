// A small kernel for each instruction model. Each runs on the emulator, and on a GPU if one exists.
#pragma once

#include "TestKernel.h"

namespace fusec::test {

struct Probe {
  TestKernel kernel;
  /// Worked out from the instruction's definition, and how far off each may be.
  std::vector<double> expected, tolerances;
  /// Whether a GPU must give the emulator's bits, or only stay within the tolerances.
  bool sameBits = true;

  void expect(double value, double tolerance = 0) {
    expected.push_back(value);
    tolerances.push_back(tolerance);
    kernel.outputs = std::ssize(expected);
  }

  /// Fails the test at the first output that is not as expected.
  void check(llvm::ArrayRef<float> found) const;
};

void addScalarProbes(std::vector<Probe> &probes);
void addMatrixProbes(std::vector<Probe> &probes);
void addCopyProbes(std::vector<Probe> &probes);

const std::vector<Probe> &allProbes();

} // namespace fusec::test
