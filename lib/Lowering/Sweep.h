// Shares out a box of elements among all of a block's threads, whatever their digits are elsewhere.
#pragma once

#include "Lowering/Thread.h"

namespace fusec::lowering {

/// Adjacent threads take adjacent elements along the first direction, as far as it reaches.
struct Sweep {
  /// The directions, in terms of the thread's number and the loops.
  Substitution substitution;
  /// Each thread's loops, outermost first.
  llvm::SmallVector<unsigned> rolled, unrolled;
  /// Where the threads have not run past the box.
  llvm::SmallVector<Bound> bounds;

  /// A thread takes `width` adjacent elements at a time, and at most `maxUnrolled` such runs
  /// without a rolled loop.
  Sweep(Thread &thread, llvm::ArrayRef<unsigned> directions, int64_t width, int64_t maxUnrolled);
};

} // namespace fusec::lowering
