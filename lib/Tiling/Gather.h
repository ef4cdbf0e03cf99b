// Lets the kernel that stores a product also gather a later kernel's statistics of it.
#pragma once

#include "Tiling/Cut.h"

namespace fusec::tiling {

class Gather {
public:
  /// Null unless some later group reads the result of `group` only to reduce it.
  static std::unique_ptr<Gather> find(fuse::GroupOp group);

  /// Makes a copy of `group` that also has that group's `path`, from the result to the reduction.
  Gather(fuse::GroupOp group, llvm::ArrayRef<mlir::Operation *> path);
  Gather(const Gather &) = delete;
  ~Gather();

  /// Of the copy.
  const LoopGraph &graph() const { return loops; }
  /// What the partial states cost.
  Cut cost() const;
  /// The cycles of the pass over the result that is no longer needed.
  double saving() const;

  /// Puts the copy, with `schedule`, in the place of the group.
  void apply(const fuse::Schedule &schedule);

private:
  fuse::GroupOp original, copy;
  mlir::Operation *reduction;
  LoopGraph loops;
};

} // namespace fusec::tiling
