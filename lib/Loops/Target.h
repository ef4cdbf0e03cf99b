// What tiling and lowering need to know of a GPU.
#pragma once

#include "Loops/Instructions.h"

#include "llvm/ADT/StringSwitch.h"

#include <cstdint>

namespace fusec {

struct Target {
  MatrixInstruction instruction;
  bool hasCopyEngine;
  /// Of the architecture's largest part. It sizes grids, and any count gives right results.
  int64_t multiprocessors;
  /// The most that one block can have.
  int64_t sharedBytes;
  /// The most blocks of a cluster.
  int64_t ranks = 1;

  /// What each of `residency` blocks can have. The GPU keeps 1 KiB for each.
  int64_t sharedBytesOfEach(int64_t residency) const {
    return (sharedBytes + 1024) / residency - 1024;
  }

  static Target of(llvm::StringRef arch) {
    return llvm::StringSwitch<Target>(arch)
        .StartsWith("sm_90", {kWgmma, true, 132, 227 << 10, 8})
        .StartsWith("sm_100", {kMmaSync, false, 148, 227 << 10, 8})
        .Case("sm_80", {kMmaSync, false, 108, 163 << 10})
        .Default({kMmaSync, false, 128, 99 << 10});
  }
};

} // namespace fusec
