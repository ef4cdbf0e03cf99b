// Copies of the ops that one chain's loop runs, made beside the originals and taken back if they
// turn out to be no chain.
#pragma once

#include "Fuse/Fuse.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace fusec {

/// Products, the values of their size that are made from them, and the folds that take those.
struct Family {
  llvm::SetVector<mlir::Value> values;
  /// In program order.
  llvm::SmallVector<mlir::Operation *> inner, folds;
  /// The values that something else needs too.
  llvm::SetVector<mlir::Value> exposed;
};

class ChainDraft {
public:
  struct Settings {
    /// Kernels of their own first lay the products' operands out.
    bool copiesOperands = false;
    /// Without it, no fold can need another of the chain.
    bool movesFactors = true;
    /// Each block takes a part of the stream, and a later kernel adds their sums.
    bool sharesStream = false;
  };

  ChainDraft(const Family &family, int64_t number, Settings settings);
  ChainDraft(const ChainDraft &) = delete;
  /// Erases the copies that nothing uses.
  ~ChainDraft();

  /// Adds one of the family's folds, if it can run in this loop.
  bool tryAdd(mlir::Operation *fold);
  /// Makes this a loop that only stores one of the family's values, if it can.
  bool tryStore(mlir::Value value);
  /// Has the program use the copies.
  void commit();

  /// About how long the kernel takes.
  double cycles() const;
  bool sharesStream() const { return settings.sharesStream; }
  /// Whether a fold's statistics apply after a sum that took them.
  bool isRewritten() const { return state.isRewritten; }

private:
  /// All that a failed attempt changes.
  struct State {
    mlir::IRMapping copies;
    /// The originals outside the loop that have copies, folds included.
    llvm::SmallVector<mlir::Value> replaced;
    /// For each inner product, the operand that moves along the stream.
    llvm::DenseMap<mlir::Operation *, unsigned> streamed;
    double longest = 0, others = 0;
    bool isRewritten = false;
  };

  /// A factor that has left a sum: the sum is multiplied or divided by it.
  struct Factor {
    llvm::StringRef function;
    mlir::Value value;
  };

  template <class Op, class... Arguments>
  Op create(mlir::Location location, Arguments &&...arguments) {
    auto op = Op::create(builder, location, std::forward<Arguments>(arguments)...);
    made.push_back(op);
    return op;
  }
  mlir::Operation *clone(mlir::Operation *op, mlir::ValueRange operands, bool isInLoop);
  mlir::Value retyped(mlir::Value operand, mlir::Type element);
  mlir::Value tileOperand(mlir::Value operand, unsigned depth);
  bool needsOwnFold(mlir::Value value);
  mlir::Value copyOf(mlir::Value value);
  mlir::Value withoutFactors(mlir::Value value, mlir::AffineMap index);
  mlir::Value applyFactors(mlir::Value sum, mlir::Type element);
  mlir::Value withColumnsLast(mlir::Value sum, mlir::Value operand);
  mlir::Operation *copyFold(mlir::Operation *fold);
  mlir::Operation *foldInParts(mlir::Operation *fold, llvm::MutableArrayRef<mlir::Value> operands,
                               unsigned place);
  bool review(mlir::Operation *copy);
  bool attempt(llvm::function_ref<mlir::Operation *()> copy);
  void eraseFrom(size_t count);

  const Family &family;
  mlir::Attribute number;
  const Settings settings;
  mlir::OpBuilder builder;
  State state;
  llvm::SmallVector<mlir::Operation *> made;

  // Of the fold that is being added.
  llvm::DenseMap<mlir::Value, bool> needs;
  llvm::SmallVector<mlir::AffineExpr> terms;
  unsigned stream = 0;
  llvm::SmallVector<Factor> factors;
};

} // namespace fusec
