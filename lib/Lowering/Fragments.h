// The staged main loop's operands as tensor-core words, and its row operand in registers.
#pragma once

#include "Loops/StageLayout.h"
#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// The element of `operand`, or zero in a hole of the axes `zeroed`, where the other operand may
/// hold anything. With a variable in `pair`, the two 16-bit ones that it counts through, in one
/// word.
mlir::Value elementsOf(Evaluator &evaluator, Ref operand, const IndexSet &zeroed,
                       llvm::ArrayRef<unsigned> pair = {});

/// The two elements that `pair` counts through, likewise.
llvm::SmallVector<mlir::Value, 2> pairOf(Evaluator &evaluator, Ref operand, const IndexSet &zeroed,
                                         llvm::ArrayRef<unsigned> pair);

/// Makes `substitution` put new register variables in the place of `digits`, and returns those.
llvm::SmallVector<unsigned> toRegisters(Variables &variables, llvm::ArrayRef<unsigned> digits,
                                        llvm::StringRef name, Substitution &substitution);

/// The word that stands for `value` in the rows or the columns of a product that is not split.
mlir::Value wordOf(Thread &thread, const MatrixLayout &matrix, mlir::Value value, bool isRow);

/// The four words that each thread gives a matrix instruction, for each instruction of a batch.
class Fragments {
public:
  Fragments(Thread &thread, const MemoryMap &inputs, const MatrixLayout &matrix,
            const StageLayout &stage, Evaluator::Supply supply = {});

  /// The tensor that `pack` fills.
  fuse::TensorType packedType() const;
  /// Writes a kernel that stores every fragment in `packed`, in the order in which it is read.
  void pack(const Memory &packed);
  /// Makes the current batch's fragments, outside the loops in which they stay the same.
  /// `afterLoads` runs before the first use of what they load, or else last.
  void load(const std::optional<Memory> &packed, Thread::Body afterLoads);
  /// The current fragment. Of split floats, one of those that `splitSteps` makes for that pair.
  mlir::Value operand(mlir::AffineExpr instruction, int64_t part) const;

private:
  Access packedAccess(mlir::AffineExpr plane, mlir::AffineExpr word) const;
  Placement place();
  void prepare(llvm::ArrayRef<unsigned> outer);
  /// The floats of those steps, as `[step][word]` in the order of their pairs.
  mlir::Value gather();
  /// Where windows overlap: a bit for each of those steps and rows whose floats come up earlier.
  int64_t repeats() const;
  /// Fills `array` at the current values of `made`, from `raw` if the rows were packed.
  void makeWords(const std::optional<Held> &raw, unsigned plane);
  int64_t packedPlanes() const { return variables.schedule.pack == 2 ? planes : steps; }

  Thread &thread;
  Variables &variables;
  const MatrixLayout &matrix;
  const StageLayout &stage;
  const bool splits;
  /// The steps whose words are made together, and how many fragments that gives.
  const int64_t steps, planes;
  /// The register digits that count through a fragment's words, fastest first, and through a word.
  llvm::SmallVector<unsigned> words, pair;
  /// The loops that make the fragments, outermost first, and an instruction's place among them.
  llvm::SmallVector<unsigned> made;
  llvm::SmallVector<mlir::AffineExpr> chosen;
  /// The digits that tell fragments apart: all, fastest first, and those in registers.
  llvm::SmallVector<unsigned> digits, registers;
  Evaluator evaluator;
  mlir::Value array;
};

} // namespace fusec::lowering
