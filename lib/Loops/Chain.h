// Products in a row, whose first results never reach memory.
//
// A block keeps a tile of rows, and walks along one axis, the stream. At each step its *inner*
// products give a tile of rows by stream, maps make terms of those, and the *outer* folds take the
// terms in: as one operand of another product, or as a reduction. For
// `softmax(q @ k.mT) @ v`, the queries are the rows, and the keys the stream.
//
// A term may need the maximum over the whole stream only as a factor `exp(x - maximum)`. It is then
// computed with the maximum so far, and its sum is scaled by `exp(old - new)` when that moves.
//
// A chain without outer folds stores each step's terms, as that of `silu(x @ a) * (x @ b)` does.
#pragma once

#include "Loops/Words.h"

namespace fusec {

struct Chain {
  struct Inner {
    const Node *product;
    /// The loads that stay for the whole stream, and that move along it.
    const Node *rows, *columns;
    unsigned depth;
  };

  struct Outer {
    const Node *fold;
    Ref terms;
    /// The product's other operand; null for a sum.
    const Node *values = nullptr;
    /// Whether the terms have the factor `exponential`.
    bool isRepaired = false;
  };

  unsigned row = 0, stream = 0;
  /// The axis that the outer products have from their values.
  std::optional<unsigned> column;
  llvm::SmallVector<Inner, 2> inner;
  llvm::SmallVector<Outer, 2> outer;
  /// The `max` or `logsumexp` over the stream, and `exp(x - top)`. Either may be null.
  const Node *top = nullptr, *exponential = nullptr;
  /// What each step has to make: the operands of the folds, or else the stored values.
  llvm::SmallVector<const Node *> made;
  /// The nodes that the steps compute or load for their terms, operands first.
  llvm::SmallVector<const Node *> inside;
  /// The 16-bit type that the tensor cores take, and how many such parts stand for one value.
  mlir::Type element;
  int64_t planes = 1;

  /// Nothing if the graph's marked ops are no chain that one kernel can run.
  static std::optional<Chain> of(const LoopGraph &graph);

  /// The order follows the product's operands, whichever of them gives the rows. So loops that run
  /// along different axes get the same bits, which a comparison with a maximum needs.
  llvm::SmallVector<Term, 6> termsOf(const Inner &product) const;

  bool storesTerms() const { return outer.empty() && !top; }
  auto products() const {
    return llvm::make_filter_range(outer, [](const Outer &one) { return one.values != nullptr; });
  }
};

/// Whether `node` folds the stream of a chain.
bool isOuter(const Node &node);

/// Whether the graph has the products of a chain.
bool hasChain(const LoopGraph &graph);

/// The number in each element, if `node` is a constant.
std::optional<double> constantOf(const Node &node);

/// The name of the function, if `node` is a map.
llvm::StringRef functionOf(const Node &node);

} // namespace fusec
