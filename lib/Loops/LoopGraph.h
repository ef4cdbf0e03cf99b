// A group seen as loops: its axes, and each op at the indices where it is needed.
//
// The graph is built backward from the stored values. Views disappear into index expressions, so
// a convolution, a pool and a norm differ only in which axes their nodes fold. An axis is split
// wherever that makes an index linear, and axes that always lie side by side in memory are merged.
#pragma once

#include "Fuse/Fuse.h"
#include "Fuse/IndexExpr.h"
#include "Loops/Target.h"

#include "llvm/ADT/SparseBitVector.h"

#include <deque>

namespace fusec {

/// A set of axes, or of loop variables.
using IndexSet = llvm::SparseBitVector<>;

IndexSet setOf(llvm::ArrayRef<unsigned> members);
IndexSet setOf(llvm::ArrayRef<mlir::AffineExpr> exprs);

/// The most axes that a group may have.
constexpr size_t kMaxAxes = 64;

struct Axis {
  std::string name;
  mlir::AffineExpr extent;
};

/// The condition `0 <= index < size`.
struct Bound {
  mlir::AffineExpr index, size;

  bool operator==(const Bound &) const = default;
};

/// An element of a dense tensor: one bound for each of its axes.
using Access = llvm::SmallVector<Bound>;

/// The row-major position of the element.
mlir::AffineExpr positionOf(const Access &access, mlir::MLIRContext *context);

/// The shape of `value` without its axes of size 1.
llvm::SmallVector<mlir::AffineExpr> squeezedShape(mlir::Value value);

/// Whether one kernel can store both at the same positions, counted in row-major order.
bool areAlike(mlir::Value first, mlir::Value second);

/// Whether the group stores tensors of several sizes.
bool storesUnlike(fuse::GroupOp group);

struct Node;

/// One component of a node's value.
struct Ref {
  const Node *node = nullptr;
  unsigned component = 0;

  bool operator==(const Ref &) const = default;
};

struct Node {
  enum class Kind : uint8_t {
    Load,
    Constant,
    Iota,
    Random,
    Map,
    Pad,
    Gather,
    Check,
    Reduce,
    Contract,
    Scan
  };

  Kind kind;
  /// The tensor that this is an element of; for a reduction, its first result.
  mlir::Value value;
  llvm::SmallVector<Ref, 3> operands;
  /// Load: where. Iota, Random: one bound, whose index is the expression. Pad: where the operand
  /// shows through. Reduce, Contract: which terms exist. Gather: one bound, the position in
  /// `source` at which all its operands are 0. Check: which element it is. Scan: one bound, the
  /// place in its row.
  llvm::SmallVector<Bound> bounds;
  /// Constant: the number. Load, Pad: the value outside the bounds.
  double fill = 0;
  /// Reduce, Contract, Scan: the axes that it folds. Only a scan also varies with them.
  llvm::SmallVector<unsigned> folded;
  /// Whether users of this reduction run over its folded axes too, as a softmax's do.
  bool broadcastsBack = false;
  /// The axes that the value varies with.
  IndexSet axes;
  /// Gather: the tensor in memory, and how many of its elements a step of each operand skips.
  mlir::Value source;
  llvm::SmallVector<mlir::AffineExpr, 1> strides;

  bool folds() const {
    return kind == Kind::Reduce || kind == Kind::Contract || kind == Kind::Scan;
  }
  mlir::Operation *op() const { return value.getDefiningOp(); }
  /// `axes` and `folded`: the axes of the terms.
  IndexSet termAxes() const { return axes | setOf(folded); }
  /// The monoid of a node that folds. That of a scan only says that it has one component.
  const Monoid &monoid() const;
};

struct Store {
  Ref source;
  /// The tensor that it writes.
  mlir::Value value;
  Access access;
  /// The type in memory. A group's result may be wider than the value that it yields.
  mlir::Type element = fuse::typeOf(value).getElementType();
  /// Whether `access` lies in a larger tensor, whose ends are not those of the value.
  bool isPart = false;
};

/// The axes that say which element it writes.
IndexSet axesOf(const Store &store);

class LoopGraph {
public:
  /// The graph that computes `stored`, which are alike, from the values
  /// for which `inMemory` holds. The results of reductions over their elements may follow them, and
  /// so may statistics that they need.
  LoopGraph(llvm::ArrayRef<mlir::Value> stored, llvm::function_ref<bool(mlir::Value)> inMemory)
      : LoopGraph(stored, inMemory, nullptr) {}
  explicit LoopGraph(fuse::GroupOp group);
  LoopGraph(const LoopGraph &) = delete;

  llvm::SmallVector<Axis> axes;
  /// Operands come before their users.
  std::deque<Node> nodes;
  llvm::SmallVector<Store> stores;
  /// The components of reductions that have one term for each stored element, and fold the same
  /// axes. They fold only a tile of those, which stores partial states. Empty too if the reductions
  /// are not of that kind.
  llvm::SmallVector<Store> summaries;
  /// Statistics of a chain, or of a kernel without products: values computed once for each row.
  llvm::SmallVector<Store> riders;
  /// The axes of the stores. The others belong to reductions.
  IndexSet storeAxes;
  /// If set, the graph is incomplete: this value is needed at too many different indices.
  mlir::Value overused;
  /// If set, the graph is incomplete: this value is read by index, but is not in memory.
  mlir::Value indexed;

  mlir::MLIRContext *context() const { return stores.front().value.getContext(); }
  llvm::SmallVector<mlir::AffineExpr> extents() const;
  /// The contraction, of which only a chain has several, and then the last; or null.
  const Node *contraction() const;
  /// The reductions of `summaries`.
  llvm::SmallVector<const Node *> summaryNodes() const;
  /// The first of those, or null.
  const Node *summary() const {
    return summaries.empty() ? nullptr : summaries.front().source.node;
  }
  /// The deepest node through which all that the stores get from reductions passes; with no
  /// reduction, the one stored node. Null if there is none.
  const Node *crossing() const;
  /// The axis's extent when open dimensions have their usual sizes.
  int64_t usualExtent(unsigned axis) const { return program().getUsual(axes[axis].extent); }
  /// The product of the usual extents.
  double points(const IndexSet &set) const;
  /// The usual bytes of `tensor` that an access reaches, if it varies with the axes `set`.
  double bytesReached(mlir::Value tensor, const IndexSet &set) const;
  fuse::ProgramOp program() const;
  Target target() const { return Target::of(program().getArch()); }

  /// Calls `visit` on `root` and each node below it, once. It stays above the operands of nodes for
  /// which `stopsAt` holds.
  static void walk(const Node &root, llvm::function_ref<void(const Node &)> visit,
                   llvm::function_ref<bool(const Node &)> stopsAt = {});

private:
  LoopGraph(llvm::ArrayRef<mlir::Value> stored, llvm::function_ref<bool(mlir::Value)> inMemory,
            fuse::GroupOp group);
  void moveToBerth(fuse::GroupOp group);
  void mergeAxes();
  void nameAxes();
};

/// The names of what a group computes, in order.
std::string describe(fuse::GroupOp group);

} // namespace fusec
