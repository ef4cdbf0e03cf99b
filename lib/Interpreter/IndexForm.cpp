#include "Interpreter/IndexForm.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace mlir;

namespace fusec {

IndexForm IndexForm::variable(unsigned axis) {
  IndexForm form;
  form.strides.resize(axis + 1);
  form.strides[axis] = 1;
  return form;
}

bool IndexForm::isConstant() const {
  return divisions.empty() && llvm::all_of(strides, [](int64_t stride) { return stride == 0; });
}

IndexForm IndexForm::divide(IndexForm dividend, int64_t divisor, bool isRemainder) {
  // Only the size of an empty tensor divides by zero, and then nothing is read.
  if (divisor <= 0)
    return IndexForm(0);
  if (dividend.isConstant())
    return IndexForm(isRemainder ? llvm::mod(dividend.constant, divisor)
                                 : llvm::divideFloorSigned(dividend.constant, divisor));
  IndexForm form;
  form.divisions.push_back(
      {std::make_shared<const IndexForm>(std::move(dividend)), divisor, isRemainder, 1});
  return form;
}

IndexForm IndexForm::of(AffineExpr expr, ArrayRef<int64_t> symbols) {
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return IndexForm(number.getValue());
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return IndexForm(symbols[symbol.getPosition()]);
  if (auto axis = dyn_cast<AffineDimExpr>(expr))
    return variable(axis.getPosition());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  IndexForm left = of(binary.getLHS(), symbols), right = of(binary.getRHS(), symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    left.add(right, 1);
    return left;
  case AffineExprKind::Mul: {
    if (!right.isConstant())
      std::swap(left, right);
    IndexForm product;
    product.add(left, right.constant);
    return product;
  }
  case AffineExprKind::CeilDiv:
    left.constant += right.constant - 1;
    [[fallthrough]];
  default:
    return divide(std::move(left), right.constant, expr.getKind() == AffineExprKind::Mod);
  }
}

void IndexForm::add(const IndexForm &other, int64_t weight) {
  if (weight == 0)
    return;
  constant += weight * other.constant;
  strides.resize(std::max(strides.size(), other.strides.size()));
  for (auto [axis, stride] : llvm::enumerate(other.strides))
    strides[axis] += weight * stride;
  for (Division division : other.divisions) {
    division.weight *= weight;
    divisions.push_back(std::move(division));
  }
}

IndexForm IndexForm::substitute(ArrayRef<IndexForm> variables) const {
  IndexForm form(constant);
  for (auto [variable, stride] : llvm::zip(variables, strides))
    form.add(variable, stride);
  for (const auto &[dividend, divisor, isRemainder, weight] : divisions)
    form.add(divide(dividend->substitute(variables), divisor, isRemainder), weight);
  return form;
}

int64_t IndexForm::evaluate(const int64_t *index) const {
  int64_t value = constant;
  for (int64_t stride : strides)
    value += stride * *index++;
  index -= strides.size();
  for (const auto &[dividend, divisor, isRemainder, weight] : divisions) {
    int64_t whole = dividend->evaluate(index);
    value += weight *
             (isRemainder ? llvm::mod(whole, divisor) : llvm::divideFloorSigned(whole, divisor));
  }
  return value;
}

std::pair<int64_t, int64_t> IndexForm::range(ArrayRef<int64_t> shape) const {
  int64_t low = constant, high = constant;
  auto widen = [&](int64_t a, int64_t b) {
    low += std::min(a, b);
    high += std::max(a, b);
  };
  for (auto [size, stride] : llvm::zip(shape, strides))
    widen(0, stride * (size - 1));
  for (const auto &[dividend, divisor, isRemainder, weight] : divisions) {
    auto [first, last] = dividend->range(shape);
    if (isRemainder)
      widen(0, weight * (divisor - 1));
    else
      widen(weight * llvm::divideFloorSigned(first, divisor),
            weight * llvm::divideFloorSigned(last, divisor));
  }
  return {low, high};
}

bool IndexForm::isLinearIn(unsigned axis) const {
  return llvm::all_of(divisions, [&](const Division &division) {
    return division.dividend->stride(axis) == 0 && division.dividend->isLinearIn(axis);
  });
}

int64_t IndexForm::countDivisions() const {
  int64_t count = 0;
  for (const Division &division : divisions)
    count += 1 + division.dividend->countDivisions();
  return count;
}

} // namespace fusec
