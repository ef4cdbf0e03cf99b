// How a block's threads share out a box of elements.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace fusec {

/// One direction of the box: adjacent threads, then unrolled rounds, then rolled turns.
struct Share {
  int64_t threads = 1, rounds = 1, turns = 1;
};

/// Each direction, fastest first, gets a power of two of the threads, so that every offset within
/// a thread is a constant. There are at most `maxRounds` rounds in all.
llvm::SmallVector<Share> shareOut(llvm::ArrayRef<int64_t> sizes, int64_t threads,
                                  int64_t maxRounds);

} // namespace fusec
