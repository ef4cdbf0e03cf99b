// Gives each tensor of a program its memory.
#pragma once

#include "Fuse/ScatterOps.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// A tensor between kernels lies in the workspace, unless the last kernel to read it can store a
/// result over it. The two then share a place, which may be that of one of the program's results.
/// A large tensor may also borrow a result that is written later, or a scratch parameter that
/// nothing reads any more.
class Memories {
public:
  /// Every group of `source` has a legal schedule.
  Memories(fuse::ProgramOp source, kernel::ProgramOp program);

  const Memory &at(mlir::Value value) const { return memories.at(value); }
  /// Places the results of the next group.
  void enter(fuse::GroupOp group, const LoopGraph &graph);
  void enter(fuse::FixedGroupOp group);
  /// Room for what one of the group's kernels prepares for another.
  Memory allocateForGroup(const llvm::Twine &name, fuse::TensorType type);
  /// Frees what no later group needs.
  void leave(mlir::Operation *group);

private:
  /// The ops that first and last need a place. Null stands for the start of the call.
  struct Stay {
    mlir::Operation *first, *last;
  };
  /// A port's memory, which is free but for these stays.
  struct Vacancy {
    Memory memory;
    llvm::SmallVector<Stay, 2> stays = {};
  };

  void placePorts(fuse::ProgramOp source);
  void findHeirs(fuse::GroupOp group);
  void findLoans(fuse::ProgramOp source);
  /// `first`, and all that is stored over it in turn.
  llvm::SmallVector<mlir::Value> lineOf(mlir::Value first) const;
  void assign(llvm::ArrayRef<mlir::Value> line, Memory memory);
  void borrow(llvm::ArrayRef<mlir::Value> line, llvm::MutableArrayRef<Vacancy> vacancies);
  /// Places `output`, and all that is stored over it in turn.
  void place(mlir::Value output, const llvm::Twine &name);
  Memory allocate(const llvm::Twine &name, fuse::TensorType type);
  void release(const Memory &memory);

  kernel::ProgramOp program;
  MemoryMap memories;
  /// The result that is stored over a tensor.
  llvm::DenseMap<mlir::Value, mlir::Value> heirs;
  llvm::DenseSet<mlir::Value> constants;
  /// The port that a line borrows, by its last tensor.
  MemoryMap loans;
  llvm::SmallVector<Memory, 2> prepared;
  /// Later kernels can use these for tensors of the same size.
  llvm::SmallVector<kernel::BufferAttr> released;
};

} // namespace fusec::lowering
