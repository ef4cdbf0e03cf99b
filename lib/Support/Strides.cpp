#include "Support/Strides.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

using namespace llvm;

namespace fusec {

std::optional<int64_t> checkedProduct(ArrayRef<int64_t> shape, int64_t factor) {
  if (is_contained(shape, 0))
    return 0;
  for (int64_t size : shape)
    if (MulOverflow(factor, size, factor))
      return std::nullopt;
  return factor;
}

Extents rowMajorStrides(ArrayRef<int64_t> shape) {
  Extents strides(shape.size());
  // Only an empty tensor's strides can wrap around, and nothing uses those.
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string formatShape(ArrayRef<int64_t> shape) {
  return formatv("[{0}]", make_range(shape.begin(), shape.end()));
}

void copyStrided(void *to, ArrayRef<int64_t> toStrides, const void *from,
                 ArrayRef<int64_t> fromStrides, ArrayRef<int64_t> shape, int64_t elementBytes) {
  if (is_contained(shape, 0))
    return;
  if (shape.empty() || (shape.size() == 1 && toStrides[0] == 1 && fromStrides[0] == 1)) {
    std::memcpy(to, from, elementBytes * (shape.empty() ? 1 : shape[0]));
    return;
  }
  for (int64_t i = 0; i < shape[0]; ++i)
    copyStrided(static_cast<char *>(to) + i * toStrides[0] * elementBytes, toStrides.drop_front(),
                static_cast<const char *>(from) + i * fromStrides[0] * elementBytes,
                fromStrides.drop_front(), shape.drop_front(), elementBytes);
}

} // namespace fusec
