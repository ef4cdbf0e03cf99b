// The matrix instructions, and what tells them apart. MatrixLayout.h has the digits that they
// share.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace fusec {

struct MatrixInstruction {
  /// As PTX spells it.
  llvm::StringLiteral name;
  /// Whether threads go on while it runs, between a fence and a wait.
  bool isAsynchronous;
  /// Whether it reads its columns from shared memory, and not from each warp's registers.
  bool readsShared;
  /// Whether it can read 16-bit tiles whose depth runs across their lines.
  bool readsAcross;
  /// The piped loop gives it columns in multiples of this.
  int64_t pipedColumns;
  /// The 16-bit terms that a multiprocessor gets through in a cycle, in a plain product.
  double termsPerCycle;
};

// clang-format off
//                                            name        async  shared across piped terms
inline constexpr MatrixInstruction kWgmma   = {"wgmma",    true,  true,  true,  8,    1700};
inline constexpr MatrixInstruction kMmaSync = {"mma.sync", false, false, false, 16,   850};
// clang-format on

} // namespace fusec
