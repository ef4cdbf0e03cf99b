// The digit layout: the one description of how a kernel's loops lie on the hardware.
//
// Each axis of a group's iteration space is written in mixed radix, and each digit is bound to a
// level. For a row sum of a [1000, 4096] matrix:
//
//   level     axis 0 (row)      axis 1 (column)
//   register                    4, weight 1        one 16-byte load
//   lane                        32, weight 4       a warp reads 512 adjacent bytes
//   warp      8, weight 1
//   serial                      the rest, weight 128
//   grid      the rest, weight 8
//
// so that column = register + 4 * lane + 128 * serial. Everything else follows from this table. A
// value is an array over the register digits that it depends on, computed in the outermost loop
// that binds its serial digits. A reduction removes its digits one level at a time: by a loop, a
// shuffle, shared memory, or partial states for a later kernel. Where the digits cover more than
// the axis, the excess is a hole, and is masked wherever it would be loaded, folded or stored.
//
// Only an axis's most significant digit can be "the rest", so every weight is a constant even
// when the extent is open.
#pragma once

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>

namespace fusec::fuse {

enum class Level : uint8_t {
  Register, ///< An unrolled loop.
  Depth,    ///< Summed inside one matrix instruction, or one stage of the piped loop.
  Lane,
  Warp,
  Rank,   ///< A block's number in its cluster.
  Pass,   ///< A rolled loop over data that is staged once.
  Serial, ///< A rolled loop.
  Grid,
};

/// Whether the level's digits are loops. Those of unrelated axes follow each other, and do not
/// nest.
constexpr bool isLoop(Level level) {
  return level == Level::Register || level == Level::Pass || level == Level::Serial;
}

inline constexpr llvm::StringLiteral kLevelNames[] = {"register", "depth", "lane",   "warp",
                                                      "rank",     "pass",  "serial", "grid"};

struct Digit {
  /// The size of a most significant digit that covers whatever is left of its axis.
  static constexpr int64_t kRest = -1;

  /// With at most this many points at one level, every product of sizes is well within 64 bits.
  static constexpr double kMaxPoints = 1 << 24;

  Level level;
  unsigned axis;
  int64_t size;
  int64_t weight;

  bool operator==(const Digit &) const = default;
};

/// How the group's contraction, if any, gets its operands and multiplies them.
enum class MainLoop : uint8_t {
  Direct,  ///< Each thread loads what it needs, and uses FMA.
  Staged,  ///< Tensor cores; rows come straight into registers, columns through shared memory.
  Piped,   ///< Tensor cores; both operands are copied, as they are, through a ring of stages.
  Chained, ///< Tensor cores; products in a row, whose first results stay in registers.
};

inline constexpr llvm::StringLiteral kMainLoopNames[] = {"direct", "staged", "piped", "chained"};

struct Schedule {
  MainLoop loop = MainLoop::Direct;
  /// Within a level, the fastest digit comes first.
  llvm::SmallVector<Digit, 16> digits;
  /// How many blocks must fit one multiprocessor.
  int64_t residency = 1;
  /// The results cross shared memory, so that the threads finish and store them in memory order:
  /// with 1 straight after the last reduction, and with 2 once they are finished.
  int64_t relayout = 0;

  // The rest concerns tensor cores only.

  /// The width of one matrix instruction.
  int64_t columns = 0;
  /// The contraction's second operand takes the rows.
  int64_t swap = 0;
  /// Staged: overlapping windows share one patch of shared memory.
  int64_t halo = 0;
  /// Staged: a kernel of its own first lays the row operand out as the threads read it: with 1
  /// its values, and with 2 its tensor-core words. Piped: such kernels first pad the rows of
  /// tensors to whole lines: with 1 those of the columns, and with 2 both.
  int64_t pack = 0;
  /// How many tiles of each operand shared memory holds, of which one is in use.
  int64_t stages = 1;
  /// Piped: how many blocks share each tile of columns.
  int64_t cluster = 1;
  /// Piped, chained: spare warps split tiles of floats as they land, so that memory holds no copy.
  int64_t split = 0;
  /// Piped, chained: the copy engine stores the results.
  int64_t boxes = 0;
  /// Chained: the warpgroups take turns on the tensor cores.
  int64_t turns = 0;

  /// The positions in `digits` of one level's digits, fastest first.
  llvm::SmallVector<unsigned> at(Level level) const;
  /// The product of the sizes of a level that is no loop, and has no `kRest` digit.
  int64_t sizeOf(Level level) const;
  int64_t threads() const { return sizeOf(Level::Lane) * sizeOf(Level::Warp); }

  /// Why the digits are no mixed-radix numbering of their axes; empty if they are.
  std::string findFlaw() const;
  /// `direct register [d1 4 by 1] lane [d1 32 by 4] grid [d0 rest by 1]`
  std::string text() const;
  /// Fails on a flaw too.
  static llvm::Expected<Schedule> parse(llvm::StringRef text);

  bool operator==(const Schedule &) const = default;
};

/// The numeric settings by name, for printing and parsing.
inline constexpr std::pair<llvm::StringLiteral, int64_t Schedule::*> kScheduleSettings[] = {
    {"columns", &Schedule::columns},     {"swap", &Schedule::swap},
    {"halo", &Schedule::halo},           {"pack", &Schedule::pack},
    {"stages", &Schedule::stages},       {"cluster", &Schedule::cluster},
    {"residency", &Schedule::residency}, {"relayout", &Schedule::relayout},
    {"split", &Schedule::split},         {"boxes", &Schedule::boxes},
    {"turns", &Schedule::turns}};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
llvm::hash_code hash_value(const Schedule &schedule);

} // namespace fusec::fuse
