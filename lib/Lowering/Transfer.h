// Moves a thread's elements between registers and global memory, in vectors where it can.
#pragma once

#include "Lowering/Thread.h"

namespace fusec::lowering {

/// A value in registers: an array for each component, and the subscripts of the current element.
struct Held {
  llvm::SmallVector<mlir::Value, 3> parts;
  llvm::SmallVector<mlir::AffineExpr> subscripts;
};

/// Loads each element that `access` reaches as the register variables run, once. Those outside the
/// tensor are `fill`, and those outside `wanted` are anything.
Held loadHeld(Thread &thread, const Memory &memory, const Access &access, double fill,
              llvm::ArrayRef<Bound> wanted = {});

/// Stores `element()` at `position`, where `bounds` hold, as `registers` run.
void storeEach(Thread &thread, const Memory &memory, mlir::AffineExpr position,
               llvm::ArrayRef<Bound> bounds, llvm::ArrayRef<unsigned> registers,
               llvm::function_ref<mlir::Value()> element);

/// Whether `digits`, fastest first, count through 16 aligned bytes that lie wholly inside the
/// tensor or wholly outside it.
bool isOneSlot(Thread &thread, const Memory &memory, const Access &access,
               llvm::ArrayRef<unsigned> digits);

/// Starts copying those bytes, or zeros, to `slot` in shared memory.
void copySlot(Thread &thread, mlir::Value slot, const Memory &memory, const Access &access,
              llvm::ArrayRef<unsigned> digits);

/// Whether `bound` may hold for only some values of `digit`. It cannot if those make an aligned
/// run, and its ends are aligned too.
bool mayEndWithin(const Variables &variables, const Bound &bound, unsigned digit);

/// The most elements of `memory`, up to `most`, that one instruction can move if `position` is
/// where it starts.
int64_t vectorWidth(const Memory &memory, mlir::AffineExpr position, int64_t most);

} // namespace fusec::lowering
