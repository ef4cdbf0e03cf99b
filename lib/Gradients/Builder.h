// Builds the ops of one backward pass.
//
// A cotangent may have size 1 on any axis along which it is constant, as a map's operand may.
#pragma once

#include "Fuse/GradientOps.h"
#include "Rewrites/Window.h"

#include "mlir/IR/Builders.h"

namespace fusec::gradients {

using rewrites::Axes;
using rewrites::Exprs;
using rewrites::shapeOf;
using rewrites::Window;

inline mlir::Type elementOf(mlir::Value value) { return fuse::typeOf(value).getElementType(); }
inline bool isNarrow(mlir::Type element) { return element.isF16() || element.isBF16(); }

/// The op that computes `value`, if new ops may use its operands in place of `value`. They may not
/// if a later gradient is taken by `value`, or goes through it by a rule of its own.
template <class Op>
Op seeThrough(mlir::Value value) {
  const bool stands =
      fuse::ruleOf(value) || llvm::any_of(value.getUsers(), [&](mlir::Operation *user) {
        auto later = llvm::dyn_cast<fuse::GradOp>(user);
        return later && llvm::is_contained(later.getInputs(), value);
      });
  return stands ? Op() : value.getDefiningOp<Op>();
}

/// Erases each op whose results nothing uses, and so each `fuse.derivative`.
void eraseUnused(mlir::Block &body);

class Builder {
public:
  /// New ops come before `op`.
  explicit Builder(mlir::Operation *op);

  void setName(const llvm::Twine &name);
  fuse::ProgramOp program() const { return owner; }
  mlir::AffineExpr size(int64_t value) { return builder.getAffineConstantExpr(value); }

  // Tensors are `f32` unless said otherwise, and a view has its source's type.
  mlir::Value constant(double value, llvm::ArrayRef<mlir::AffineExpr> shape,
                       mlir::Type element = {});
  mlir::Value number(double value, unsigned rank, mlir::Type element = {}) {
    return constant(value, Exprs(rank, size(1)), element);
  }
  /// Of size 1 on the axes that `index` does not name.
  mlir::Value iota(mlir::AffineExpr index, const Exprs &extents, mlir::Type element = {});
  mlir::Value map(llvm::StringRef function, mlir::ValueRange operands, mlir::Type element = {});
  /// Returns the source if that is all the view would do.
  mlir::Value view(const Window &window, mlir::Type element = {});
  /// Always a new op.
  mlir::Value alias(mlir::Value source, mlir::Type element);
  mlir::Value broadcast(mlir::Value source, llvm::ArrayRef<mlir::AffineExpr> shape);
  mlir::Value reduce(llvm::StringRef monoid, mlir::Value input, llvm::ArrayRef<unsigned> axes,
                     mlir::Type element = {});
  mlir::Value contract(mlir::Value lhs, mlir::Value rhs, llvm::ArrayRef<unsigned> axes,
                       mlir::IntegerSet live);
  /// `value`, which from now on is differentiated as the function `rule` of `inputs`.
  mlir::Value derived(llvm::StringRef rule, mlir::Value value, mlir::ValueRange inputs);

  /// `value`, held in memory as `element` if it gets there.
  mlir::Value convert(mlir::Value value, mlir::Type element);
  /// The transpose of a broadcast from the shape `to` to the shape `from`.
  mlir::Value sumTo(mlir::Value value, llvm::ArrayRef<mlir::AffineExpr> from,
                    llvm::ArrayRef<mlir::AffineExpr> to);
  /// Takes each sum from another of the same tensor over fewer axes, where there is one.
  void shareSums();

private:
  fuse::TensorType typeFor(llvm::ArrayRef<mlir::AffineExpr> shape, mlir::Type element);
  mlir::AffineMap mapOver(unsigned rank, llvm::ArrayRef<mlir::AffineExpr> index);
  mlir::Value sum(mlir::Value value, const Exprs &shape, const Axes &axes);

  fuse::ProgramOp owner;
  mlir::OpBuilder builder;
  mlir::Location location;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<fuse::ReduceOp>> sums;
};

} // namespace fusec::gradients
