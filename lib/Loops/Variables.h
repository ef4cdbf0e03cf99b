// The loop variables of one kernel, and the axes written in them.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

/// For each axis of a graph, its value as an expression of variables.
using Placement = llvm::SmallVector<mlir::AffineExpr>;

/// Values for some variables, as expressions of others.
using Substitution = llvm::DenseMap<mlir::AffineExpr, mlir::AffineExpr>;

/// Variable `i` is `d<i>` in an expression. The first ones are a schedule's digits, in its order.
class Variables {
public:
  Variables(const LoopGraph &graph, const fuse::Schedule &schedule);

  unsigned add(const llvm::Twine &name, mlir::AffineExpr extent, fuse::Level level);
  unsigned add(const llvm::Twine &name, int64_t extent, fuse::Level level) {
    return add(name, constant(extent), level);
  }

  mlir::AffineExpr operator[](unsigned variable) const {
    return mlir::getAffineDimExpr(variable, graph.context());
  }
  mlir::AffineExpr constant(int64_t value) const {
    return mlir::getAffineConstantExpr(value, graph.context());
  }
  /// The extent of a variable for which it is a constant.
  int64_t sizeOf(unsigned variable) const {
    return llvm::cast<mlir::AffineConstantExpr>(extents[variable]).getValue();
  }
  /// The number that `digits` spell, fastest first, and how many such numbers there are.
  mlir::AffineExpr count(llvm::ArrayRef<unsigned> digits) const;
  mlir::AffineExpr total(llvm::ArrayRef<unsigned> digits) const;
  /// The same for digits of constant extents.
  int64_t fixedTotal(llvm::ArrayRef<unsigned> digits) const;
  /// The values with which `digits` spell `number`.
  Substitution spell(llvm::ArrayRef<unsigned> digits, mlir::AffineExpr number) const;
  /// Holds in one of each set of threads that differ only in digits other than `used`.
  llvm::SmallVector<Bound> firstCopy(const IndexSet &used) const;
  /// The digits in which the schedule writes `axes`.
  IndexSet digitsOf(const IndexSet &axes) const;
  /// The grid digits of reduced axes, which count the partial states.
  llvm::SmallVector<unsigned> partialDigits() const;
  /// The innermost rolled loops of the stores, slowest first, through which the summaries keep
  /// their states. A main loop on tensor cores has no registers to spare for that.
  llvm::SmallVector<unsigned> carriedLoops() const;
  /// Which of the summaries' partial states the current tile gives, as an element of their tensor.
  Access summaryTile() const;
  /// The variable's name without the suffix of its level.
  std::string stemOf(unsigned variable) const;

  /// The members of `set` at one of `wanted`, slowest first, as loops nest.
  llvm::SmallVector<unsigned> select(const IndexSet &set, llvm::ArrayRef<fuse::Level> wanted) const;
  /// Those that a block's threads and their unrolled loops count through.
  llvm::SmallVector<unsigned> withinBlock(const IndexSet &set) const;

  mlir::AffineExpr simplify(mlir::AffineExpr expr) const { return fuse::simplify(expr, extents); }
  /// An expression of axes as one of variables.
  mlir::AffineExpr place(mlir::AffineExpr expr, const Placement &placement) const {
    return simplify(expr.replaceDims(placement));
  }
  llvm::SmallVector<Bound> place(llvm::ArrayRef<Bound> bounds, const Placement &placement) const;
  /// The conditions, other than certain ones, under which `axes` are not in a hole.
  llvm::SmallVector<Bound> holes(const IndexSet &axes, const Placement &placement) const;
  /// Every index that the value of `node` depends on, other than through `given`. A reduction
  /// counts with all its axes.
  llvm::SmallVector<mlir::AffineExpr> indicesOf(const Node &node, const Placement &placement,
                                                const Node *given = nullptr) const;

  const LoopGraph &graph;
  const fuse::Schedule schedule;
  llvm::SmallVector<mlir::AffineExpr> extents;
  llvm::SmallVector<std::string> names;
  llvm::SmallVector<fuse::Level> levels;
  /// The axes as the schedule places them.
  Placement scheduled;
};

Placement substitute(const Placement &placement, const Substitution &substitution);

} // namespace fusec
