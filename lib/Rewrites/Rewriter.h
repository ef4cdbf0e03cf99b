// Builds what replaces one op, in its simplest form, and clears away what that leaves unused.
#pragma once

#include "Fuse/Elements.h"
#include "Rewrites/Window.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

namespace fusec::rewrites {

/// The number in every element, if `value` is a constant.
std::optional<double> constantOf(mlir::Value value);

inline bool isNormalFloat(double value) { return std::isnormal(static_cast<float>(value)); }

class Rewriter {
public:
  explicit Rewriter(mlir::Operation *op);
  Rewriter(const Rewriter &) = delete;
  /// Erases what was built but not used.
  ~Rewriter();

  /// New ops take this location, and so its name. It starts as that of the op.
  void setLocation(mlir::Location next) { location = next; }
  /// New tensors take this type unless said otherwise. It starts as `f32`, whatever the op's is,
  /// since a sum may be past the range of 16 bits.
  void setElement(ElementType next) { working = next; }

  /// Of size 1 on every axis.
  mlir::Value constant(double value, unsigned rank);
  mlir::Value constant(double value, llvm::ArrayRef<mlir::AffineExpr> shape);
  mlir::Value iota(mlir::AffineExpr index, llvm::ArrayRef<mlir::AffineExpr> shape);
  mlir::Value map(llvm::StringRef function, mlir::ValueRange operands, mlir::Type element = {});
  /// The function, type and location of `model`, on other operands.
  mlir::Value mapLike(fuse::MapOp model, mlir::ValueRange operands);
  /// `value` with NaN for each infinity, in the type that it has in registers.
  mlir::Value infinityToNaN(mlir::Value value) {
    return map("infinity_to_nan", value, fuse::registerTypeOf(value));
  }
  /// `value` where `margin >= 0` and else 0, for variables that run over `extents`.
  mlir::Value mask(mlir::Value value, mlir::AffineExpr margin, const Exprs &extents);
  /// Goes through the source's own views as far as it can. Keeps the source's element type.
  mlir::Value view(Window window, mlir::Type element = {});
  /// `at` is the window's index on the axes that take theirs from no tensor.
  mlir::Value gather(const Window &at, mlir::ValueRange indices, llvm::ArrayRef<int64_t> axes);
  /// For a monoid of one component.
  mlir::Value reduce(llvm::StringRef monoid, mlir::Value input, llvm::ArrayRef<unsigned> axes,
                     mlir::Type element = {});
  /// For any monoid, of elements or of states.
  mlir::ValueRange reduceToState(llvm::StringRef monoid, mlir::ValueRange inputs,
                                 llvm::ArrayRef<unsigned> axes, mlir::Type element = {});
  /// Each of `live` is not negative for the terms that exist.
  mlir::Value contract(mlir::Value lhs, mlir::Value rhs, llvm::ArrayRef<unsigned> axes,
                       llvm::ArrayRef<mlir::AffineExpr> live);

  /// Replaces and erases the op. Each value is converted and broadcast to its result's type.
  void replaceOp(mlir::ValueRange values);
  /// The new reductions that the replacement uses, in order; none before `replaceOp`.
  llvm::SmallVector<fuse::ReduceOp> newReductions() const;

  /// The number of elements when every open dimension has its usual size.
  double usualCount(llvm::ArrayRef<mlir::AffineExpr> shape) const;
  fuse::ProgramOp program() const { return owner; }

private:
  fuse::TensorType typeFor(llvm::ArrayRef<mlir::AffineExpr> shape, mlir::Type element);
  mlir::Value record(mlir::Operation *made);
  void eraseUnused(mlir::Operation *root);

  mlir::Operation *op;
  fuse::ProgramOp owner;
  mlir::OpBuilder builder;
  mlir::Location location;
  ElementType working = ElementType::F32;
  llvm::SetVector<mlir::Operation *> created;
};

} // namespace fusec::rewrites
