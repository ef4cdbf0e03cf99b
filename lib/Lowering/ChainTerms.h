// What a chain does between its products: it masks a step's values, moves the running maximum, and
// makes the terms.
#pragma once

#include "Lowering/ChainWalk.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

class ChainTerms {
public:
  /// The register variables that count through a step: a pair of places, the two rows, the pairs.
  struct Digits {
    unsigned member, row, group;
  };

  /// Declares the state of the chain's folds.
  ChainTerms(ChainWalk &walk, ChainWalk::Finish store);

  /// The running sums of an outer product, and its terms as `[plane][instruction][word]`.
  mlir::Value sumsOf(const Chain::Outer &product) const { return sums.at(product.fold).parts[0]; }
  mlir::Value wordsOf(const Chain::Outer &product) const { return words.at(product.fold); }

  /// An array for the results of an inner product.
  mlir::Value declareProduct(const Chain::Inner &inner, bool zeroed);
  /// Scales those back, if they come from parts. None may be running.
  void settleScores();
  /// Starts the loads that the maps need.
  void load();
  /// Moves the products' sums to memory now and then, if the stream is long. None may be running.
  void setSumsAside();
  /// Masks, makes the terms, and takes the step into the reductions, or stores it.
  void reduce();
  /// The results of one instruction lie in a thread as the rows of the next one have to.
  void makeWords(const Chain::Outer &product);
  /// Adds a step's share of an outer product of split floats. The product must have ended.
  void addPart(const Chain::Outer &product, mlir::Value part);
  /// Joins the lanes, and stores what follows from the folds.
  void finish();

  Digits digits;
  Evaluator evaluator;

private:
  void normalise(const Chain::Outer &outer, Evaluator &results);
  Held declareScores(const llvm::Twine &name, bool zeroed = false);
  llvm::SmallVector<unsigned> nest() const { return {digits.group, digits.row, digits.member}; }
  Held copyOf(Ref ref, const llvm::Twine &name);
  void applyMask(const Held &values, const ChainMasks::Mask &mask);
  void fillHoles(llvm::ArrayRef<Held> arrays, double fill);
  Ref sourceOf(const Chain::Outer &outer) const;
  void makeTerms();
  Held declareRows(const llvm::Twine &name, double start);
  void update(const Held &state, llvm::StringRef function, mlir::Value other);
  void scaleRepaired(llvm::function_ref<mlir::Value()> factor);
  void addUp(const Held &sum, const Held &terms);
  void moveTop();
  void declareAside();
  void shrinkAside(const Chain::Outer &product, mlir::Value hasSums);
  mlir::AffineExpr countSteps();
  mlir::Value hasTaken(int64_t runs);
  Held exponentiate(const Held &scores, const Held &origin);

  ChainWalk &walk;
  ChainWalk::Finish store;
  Thread &thread;
  Variables &variables;
  const Chain &chain;
  /// The operand of the maximum is `scale` times `raw`, under the masks `peeled`.
  Ref raw;
  double scale = 1;
  llvm::SmallVector<const Node *> peeled;
  /// The running maximum of `raw`, and the sum of the exponentials.
  Held top, total;
  /// Of each outer fold.
  llvm::DenseMap<const Node *, Held> sums, termsOf;
  llvm::DenseMap<const Node *, mlir::Value> words;
  /// Where each outer product's sums go after every `run` steps, and the count of steps.
  llvm::DenseMap<const Node *, mlir::Value> aside;
  int64_t run = 0;
  mlir::Value stepsTaken;
};

} // namespace fusec::lowering
