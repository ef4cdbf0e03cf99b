// Shapes and strides, both counted in elements.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <string>

namespace fusec {

using Extents = llvm::SmallVector<int64_t, 8>;

/// `shape`'s product times `factor`, or nothing if that overflows.
std::optional<int64_t> checkedProduct(llvm::ArrayRef<int64_t> shape, int64_t factor = 1);

/// An empty axis counts as one of size 1, as in PyTorch.
Extents rowMajorStrides(llvm::ArrayRef<int64_t> shape);

/// Such as "[2, 3]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

void copyStrided(void *to, llvm::ArrayRef<int64_t> toStrides, const void *from,
                 llvm::ArrayRef<int64_t> fromStrides, llvm::ArrayRef<int64_t> shape,
                 int64_t elementBytes);

} // namespace fusec
