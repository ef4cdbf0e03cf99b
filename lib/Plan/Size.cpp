#include "Plan/Size.h"

#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/MathExtras.h"

namespace fusec {

std::optional<int64_t> Size::evaluate(llvm::ArrayRef<int64_t> dims) const {
  if (kind == Kind::Constant)
    return value;
  if (kind == Kind::Dim)
    return dims[value];
  std::optional<int64_t> a = operands[0].evaluate(dims), b = operands[1].evaluate(dims);
  if (!a || !b)
    return std::nullopt;
  switch (kind) {
  case Kind::Add:
    return llvm::checkedAdd(*a, *b);
  case Kind::Mul:
    return llvm::checkedMul(*a, *b);
  case Kind::FloorDiv:
    return *b > 0 ? llvm::divideFloorSigned(*a, *b) : 0;
  case Kind::CeilDiv:
    return *b > 0 ? llvm::divideCeilSigned(*a, *b) : 0;
  default:
    return *b > 0 ? llvm::mod(*a, *b) : 0;
  }
}

} // namespace fusec
