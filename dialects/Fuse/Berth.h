// The place of a group's result in a tensor that several groups store together, as for a `cat`.
//
// Each such group has that whole tensor as its result, but yields only its own part. A reader takes
// the result of the last of them that comes before it.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::fuse {

struct Berth {
  /// The same for the groups of one tensor.
  int64_t tensor;
  int64_t axis, offset;

  /// Nothing if `group` stores whole tensors, or is null.
  static std::optional<Berth> of(mlir::Operation *group);
  void giveTo(mlir::Operation *group) const;
};

/// The results that are parts of the same tensor as `value`, in order, or else only itself.
llvm::SmallVector<mlir::Value> partsWith(mlir::Value value);

} // namespace fusec::fuse
