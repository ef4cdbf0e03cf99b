// Cuts a group at a reduction, so that the reduction can span blocks.
#pragma once

#include "Tiling/Cost.h"

namespace fusec::tiling {

struct Cut {
  /// The reduction or product.
  mlir::Operation *op;
  /// What the part of the group above it takes, but for reading the partial states.
  double restCycles;
  /// The bytes of one copy of its states.
  double stateBytes;

  double cyclesAfter(const Estimate &first) const;
};

/// The bytes of one copy of a reduction's states.
double stateBytesOf(mlir::Operation *reduction);

/// The reductions at which a cut may pay.
llvm::SmallVector<Cut> findCuts(const Workload &work);

/// The types of `partials` copies of the reduction's states.
llvm::SmallVector<mlir::Type> partialTypes(mlir::Operation *reduction, mlir::AffineExpr partials);

/// Makes the reduction's group merge those states instead.
void mergePartials(mlir::Operation *reduction, mlir::ValueRange partials);

/// Moves the reduction, and what it needs, to a new group before `group`. That one gets `schedule`,
/// and stores `partials` copies of the states, which `group` then merges.
void cutGroup(fuse::GroupOp group, mlir::Operation *reduction, const fuse::Schedule &schedule,
              mlir::AffineExpr partials);

} // namespace fusec::tiling
