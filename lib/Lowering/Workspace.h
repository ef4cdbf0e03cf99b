// Lays out the tensors that pass between kernels.
#pragma once

#include "Lowering/Thread.h"

namespace fusec::lowering {

class Workspace {
public:
  explicit Workspace(kernel::ProgramOp program) : program(program) {}

  Memory allocate(const llvm::Twine &name, fuse::TensorType type);
  /// Lets later kernels use the place of `memory` for a tensor of the same size.
  void release(const Memory &memory);

private:
  kernel::ProgramOp program;
  llvm::SmallVector<kernel::BufferAttr> released;
};

} // namespace fusec::lowering
