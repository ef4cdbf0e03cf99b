// Lets a kernel that stores a tensor also gather later kernels' reductions of what it has at hand:
// the statistics of a product for the norm after it, or the gradients of a norm's weight and bias.
#pragma once

#include "Tiling/Cut.h"

namespace fusec::tiling {

class Gather {
public:
  /// Null unless some later group reads a tensor that `group` reads or stores, only to reduce it.
  static std::unique_ptr<Gather> find(fuse::GroupOp group);

  /// Makes a copy of `group` that also has the `reductions` of later groups, with all they need.
  Gather(fuse::GroupOp group, llvm::ArrayRef<fuse::ReduceOp> reductions);
  Gather(const Gather &) = delete;
  ~Gather();

  /// Of the copy.
  const LoopGraph &graph() const { return loops; }
  /// What the partial states cost.
  Cut cost() const;
  /// The cycles of the passes over memory that are no longer needed.
  double saving() const;

  /// Puts the copy, with `schedule`, in the place of the group.
  void apply(const fuse::Schedule &schedule);

private:
  /// Whether the reductions run in the group's own loops, and make it repeat no other.
  bool fits() const;
  /// Whether the copy still reads a `mut` parameter that it updates only where it writes it.
  bool keepsUpdatesSafe() const;

  fuse::GroupOp original, copy;
  llvm::SmallVector<fuse::ReduceOp> reductions;
  LoopGraph loops;
};

} // namespace fusec::tiling
