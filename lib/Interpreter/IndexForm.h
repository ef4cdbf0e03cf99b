// Index expressions with the open dimensions filled in, in a form that is quick to evaluate.
//
// This shares no arithmetic with Fuse/IndexExpr.h, so that the interpreter can check it.
#pragma once

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <memory>
#include <vector>

namespace fusec {

/// `constant`, plus a stride for each axis, plus a weighted sum of quotients and remainders.
class IndexForm {
public:
  explicit IndexForm(int64_t constant = 0) : constant(constant) {}

  /// The index along `axis`.
  static IndexForm variable(unsigned axis);
  static IndexForm of(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> symbols);

  /// Adds `weight * other`.
  void add(const IndexForm &other, int64_t weight);
  /// With `variables[i]` in the place of each axis i.
  IndexForm substitute(llvm::ArrayRef<IndexForm> variables) const;

  int64_t evaluate(const int64_t *index) const;
  /// Bounds on the value over all indices of `shape`, both included.
  std::pair<int64_t, int64_t> range(llvm::ArrayRef<int64_t> shape) const;

  /// Whether a step along `axis` always adds `stride(axis)`.
  bool isLinearIn(unsigned axis) const;
  int64_t stride(unsigned axis) const { return axis < strides.size() ? strides[axis] : 0; }
  /// How many divisions one evaluation takes.
  int64_t countDivisions() const;

private:
  struct Division {
    std::shared_ptr<const IndexForm> dividend;
    int64_t divisor;
    bool isRemainder;
    int64_t weight;
  };

  static IndexForm divide(IndexForm dividend, int64_t divisor, bool isRemainder);
  bool isConstant() const;

  int64_t constant;
  llvm::SmallVector<int64_t, 8> strides;
  std::vector<Division> divisions;
};

} // namespace fusec
