// Keeps TF32 from moving values across the kinks of a gradient, where PyTorch would not.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec::gradients {

/// Has each convolution among `products` that is shallow, or has unaligned groups, keep the
/// accuracy of float32, if it is the last product before a jump. TF32 moves about one value in
/// 10,000 across a kink such as that of `relu`, which changes a gradient by 1%. PyTorch has that
/// error too, but not where too few channels fill an instruction.
void keepFloat32BeforeJumps(fuse::ProgramOp program, llvm::ArrayRef<fuse::ContractOp> products);

} // namespace fusec::gradients
