// Which values a chain's masks from memory have in each tile, as a kernel of its own finds them.
#pragma once

#include "Loops/ChainLayout.h"
#include "Lowering/Evaluator.h"

#include <map>

namespace fusec::lowering {

class MaskTable {
public:
  static constexpr int64_t kThreads = 128;

  MaskTable(const Variables &variables, const Chain &chain, const ChainLayout &layout,
            const Node &mask);

  fuse::TensorType type() const;
  /// Writes the kernel that fills `memory`.
  void fill(Thread &thread, const MemoryMap &inputs) const;
  /// In the chain's kernel: 1 if all of the current tile holds, and 1 if any of it does.
  std::array<mlir::Value, 2> read(Thread &thread) const;

  Memory memory;

private:
  /// The rows, the places of the stream, or one element.
  int64_t lengthAlong(unsigned axis) const;

  const Chain &chain;
  const ChainLayout &layout;
  const Node &mask;
  /// The current tile's entry, with a bound for each of the mask's axes.
  Access entry;
  llvm::SmallVector<unsigned> axes;
};

using MaskTables = std::map<const Node *, MaskTable>;

} // namespace fusec::lowering
