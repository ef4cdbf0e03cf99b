#include "Frontend/Budget.h"

#include "Frontend/Limits.h"

using namespace mlir;

namespace fusec::frontend {
namespace {

/// The numbers, names and signs in `size`. The count stops once it is past `most`.
int64_t countTerms(Size size, int64_t most = kMaxSizeTerms) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(size);
  if (!binary || most < 1)
    return 1;
  int64_t left = 1 + countTerms(binary.getLHS(), most - 1);
  return left + countTerms(binary.getRHS(), most - left);
}

/// The addends of the number of elements in `shape`, once that is multiplied out.
int64_t countAddends(ArrayRef<Size> shape) {
  int64_t product = 1;
  for (Size size : shape) {
    int64_t addends = 1;
    for (; size.getKind() == AffineExprKind::Add; ++addends)
      size = cast<AffineBinaryOpExpr>(size).getLHS();
    product = std::min<int64_t>(product * addends, kMaxSizeTerms + 1);
  }
  return product;
}

} // namespace

void Budget::countOp() {
  if (++ops > kMaxOps)
    exceed("the kernel is too large; the limit is " + Twine(kMaxOps) + " basic operations");
}

void Budget::countDim(int64_t usual) {
  usualSizes.push_back(std::max<int64_t>(usual, 1));
  if (usualSizes.size() > fuse::kMaxOpenDims)
    exceed("too many open dimensions; the limit is " + Twine(fuse::kMaxOpenDims));
}

void Budget::exceed(const Twine &message) {
  if (!isExceeded())
    firstExcess = message.str();
}

void Budget::spend(int64_t count) {
  if ((steps += count) > kMaxSteps)
    exceed("expanding the defs takes too long; the limit is " + Twine(kMaxSteps) + " steps");
}

void Budget::spendOn(const Object &value) {
  spend(std::max<int64_t>(std::ssize(value.items()), 1));
  for (const Object &item : value.items()) {
    // Simplifying a size takes time in the square of its length.
    int64_t terms = item.is<Size>() ? countTerms(item.get<Size>(), 10 * kMaxSizeTerms) : 0;
    spend(terms + terms * terms / 64);
  }
}

void Budget::checkTerms(int64_t count) {
  if (count > kMaxSizeTerms)
    exceed("an open size has grown past " + Twine(kMaxSizeTerms) + " terms; fix its names with -D");
}

void Budget::checkSize(Size size) {
  checkTerms(countTerms(size));
  if (isExceeded())
    return;
  size.walk([&](Size part) {
    std::optional<int64_t> value = fuse::asConstant(part);
    if (value && (*value > kMaxElements || *value < -kMaxElements))
      exceed("a size is too large; the limit is 2^48");
  });
}

void Budget::checkShape(ArrayRef<Size> shape) {
  checkTerms(countAddends(shape));
  double elements = 1;
  for (Size size : shape) {
    checkSize(size);
    elements *= static_cast<double>(std::max<int64_t>(fuse::evaluate(size, {}, usualSizes), 1));
  }
  if (elements > kMaxElements)
    exceed("this has too many elements; the limit is 2^48");
}

} // namespace fusec::frontend
