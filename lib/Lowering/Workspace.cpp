#include "Lowering/Workspace.h"

using namespace mlir;

namespace fusec::lowering {

using kernel::BufferAttr;

static constexpr int64_t kAlignment = 256;

static AffineExpr bytesOf(fuse::TensorType type) {
  return fuse::simplify((type.getNumElements() * type.getElementBytes()).ceilDiv(kAlignment) *
                        kAlignment);
}

Memory Workspace::allocate(const Twine &name, fuse::TensorType type) {
  Builder builder(program);
  AffineExpr offset = program.getWorkspace().getValue();
  auto *spare = llvm::find_if(
      released, [&](BufferAttr buffer) { return bytesOf(buffer.getType()) == bytesOf(type); });
  if (spare == released.end()) {
    program.setWorkspaceAttr(
        builder.getAttr<kernel::SizeAttr>(fuse::simplify(offset + bytesOf(type))));
  } else {
    offset = spare->getOffset();
    released.erase(spare);
  }
  SmallVector<Attribute> buffers(program.getBuffers().getValue());
  buffers.push_back(builder.getAttr<BufferAttr>(name.str(), type, offset));
  program.setBuffersAttr(builder.getArrayAttr(buffers));
  return {"buffer", std::ssize(buffers) - 1, name.str(), type};
}

void Workspace::release(const Memory &memory) {
  if (memory.source == "buffer")
    released.push_back(cast<BufferAttr>(program.getBuffers()[memory.index]));
}

} // namespace fusec::lowering
