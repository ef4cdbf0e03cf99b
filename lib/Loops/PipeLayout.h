// How the piped main loop sees its operands: as tiles of 128-byte lines, copied as they are.
#pragma once

#include "Loops/Box.h"
#include "Loops/Budgets.h"
#include "Loops/MatrixLayout.h"

namespace fusec {

/// What runs along the lines of a tile.
enum class Major : uint8_t {
  Depth,  ///< A line holds one row's share of a stage.
  Across, ///< A line holds adjacent rows at one depth. A stage's lines follow each other.
};

/// Columns of split floats have two planes. In the first, each group of this many floats gives its
/// place to its first two parts. Its third part starts that place in the second.
constexpr int64_t kSplitGroup = 16;
constexpr int64_t columnPlanesOf(WordForm form) { return isSplit(form) ? 2 : 1; }

/// What it takes to split an operand in a kernel of its own, as the columns.
enum class Presplit : uint8_t {
  AsItLies,   ///< Nothing, as each line is made of whole groups, or the product is not split.
  Padded,     ///< A copy with longer rows.
  Impossible, ///< It can only be split as it lands.
};
Presplit presplitOf(const LoopGraph &graph, const Node &operand);

/// How tiles come from plain matrices whose rows are not aligned.
struct RowFeed {
  /// For rows that are multiples of `alignment` bytes long, under the schedule's `pack` and
  /// `split`.
  RowFeed(int64_t alignment, Presplit columns, const fuse::Schedule &schedule, bool hasCopyEngine);

  /// Whether each operand comes from a copy whose rows are whole lines.
  bool padsColumns, padsRows;
  /// If not 0, the rows are ragged: each is copied from the multiple of this many bytes before it.
  int64_t slack = 0;
  /// Rows that are this many apart start alike. The copy engine takes each such class for a tensor
  /// of its own, and a tile holds one class after another.
  int64_t classes = 1;

  bool isRagged() const { return slack != 0; }
  /// The bytes that one of the rows takes in a tile.
  int64_t pitch() const { return kTileRowBytes + slack; }
};

struct PipeLayout {
  /// A plain matrix, or its padded copy, and where a stage's tile starts in it.
  struct Matrix {
    mlir::AffineExpr planes, height, width;
    mlir::AffineExpr plane, row, depth;
  };

  struct Operand {
    const Node *load;
    Major major = Major::Depth;
    /// The digits that count through a tile's rows, fastest first, and how many those are.
    llvm::SmallVector<unsigned> digits;
    int64_t rows = 0;
    /// The row at which a matrix instruction starts, and a thread's row or column from there.
    mlir::AffineExpr first, inner;
    /// The copy engine fetches a tile in pieces of this many rows, each one box. Ragged rows, and
    /// all on a GPU without it, have no box.
    int64_t pieceRows = 0;
    std::optional<Sides> box;
    /// Set if both operands are plain matrices.
    Matrix matrix;
  };

  Operand rows, columns;
  RowFeed feed;
  /// The conditions under which a stage has terms. They are the same for a whole block.
  llvm::SmallVector<Bound> live;
  /// The shared memory of the ring and its barriers.
  int64_t bytes = 0;

  static llvm::Expected<PipeLayout> of(const Variables &variables, const MatrixLayout &matrix);
};

/// Whether the producers give the consumers most of their registers.
inline bool tradesRegisters(const fuse::Schedule &schedule) {
  return schedule.threads() * schedule.residency > kWarpgroup;
}

/// Whether `operand` of the product is a dense tensor whose last axis is the only summed one.
bool isPlainMatrix(const LoopGraph &graph, const Node &operand);

/// Whether both operands are, in the type that the product multiplies.
bool hasPlainOperands(const LoopGraph &graph);

/// How the piped loop can take `operand` for its rows or its columns, if it can. Only 16-bit
/// instructions read across shared memory, but rows of floats can go through registers.
std::optional<Major> majorOf(const LoopGraph &graph, const Node &operand, bool isRows);

/// The largest power of two, up to a line, that divides the bytes at which both operands' runs of
/// adjacent elements start.
int64_t rowAlignmentOf(const LoopGraph &graph);

} // namespace fusec
