// Finds the float32 products whose error a later step can magnify.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// Marks each product that reaches a steep function, such as `exp`, or a sum that may cancel: of
/// two whole tensors, or of elements and their mean.
void markMagnifiedProducts(fuse::ProgramOp program);

} // namespace fusec
