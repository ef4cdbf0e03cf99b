// The state of a scan's fold, in one thread's code.
#pragma once

#include "Fuse/ScatterOps.h"
#include "Lowering/Thread.h"

namespace fusec::lowering {

/// The components of a fold, as values or as the arrays that hold them. Of two, the first is a
/// weight.
using State = llvm::SmallVector<mlir::Value, 2>;

class Folder {
public:
  Folder(Thread &thread, fuse::ScanOp op);

  /// Whether its states have two components.
  static bool hasWeight(fuse::ScanOp op);

  /// The state of no terms.
  llvm::SmallVector<double, 2> empty() const;
  State identity();
  /// The state of one term. `operands` has its weight first, if it has one.
  State single(State operands);

  /// Arrays of `type`, unless `held` is given.
  State declare(const llvm::Twine &name, llvm::ArrayRef<int64_t> shape, mlir::Type held = {});
  State read(const State &arrays, Thread::Subscripts at);
  void write(const State &values, const State &arrays, Thread::Subscripts at);

  /// A null condition holds.
  State select(mlir::Value condition, State chosen, const State &other);
  State join(const State &earlier, const State &later);
  /// The element of the result that `state` stands for.
  mlir::Value finish(const State &state);

  Thread &thread;
  const llvm::StringRef monoid;
  const mlir::Type type;

private:
  bool isScaled() const { return row && row->name == "scaled_product"; }

  const Monoid *row;
};

} // namespace fusec::lowering
