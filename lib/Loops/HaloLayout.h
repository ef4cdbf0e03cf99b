// How a window over a product lies on a multiprocessor: its digits, and its tile in shared memory.
// Legality, cost and lowering all read this.
//
// A thread takes four adjacent channels of a small block of pixels, and slides the window over
// those in its registers. If a product follows, they lie as its instruction wants its rows.
#pragma once

#include "Loops/Halo.h"
#include "Loops/Words.h"

namespace fusec {

/// The few numbers that the schedule follows from. Across is along the fastest side, and down along
/// the next.
struct HaloShape {
  /// A thread has two pixels across, and this many down.
  int64_t height;
  /// Of a warp's 8 sets of lanes, and of the block's warps.
  int64_t lanesAcross, warpsAcross, warps;
  /// How many a block takes at a time.
  int64_t channels;
};

struct HaloLayout {
  /// The first product takes this many pixels, and this many channels, in a pair of instructions.
  static constexpr int64_t kGroup = 16;

  /// Every shape that the halo could take, whether it fits or not.
  static llvm::SmallVector<HaloLayout, 0> allOf(const LoopGraph &graph, const Halo &halo);
  /// Fails unless `schedule` is that of one of those, but for its residency.
  static llvm::Expected<HaloLayout> of(const LoopGraph &graph, const Halo &halo,
                                       const fuse::Schedule &schedule);

  HaloShape shape;
  fuse::Schedule schedule;
  /// Along each side: the results of a block, and the pixels that those need. The first of the
  /// latter is even.
  llvm::SmallVector<int64_t, 3> results, lengths;
  /// The groups of pixels in the tile, and the floats from one pixel to the next.
  int64_t groups = 0, pitch = 0;
  /// The depth of one of the first product's instructions, and how many cover all of it.
  int64_t stepDepth = 0, steps = 0;
  /// How many weights each channel has.
  int64_t weights = 0;
  /// Of the tile, its weights, and the words of its rows, which stay for all channels.
  int64_t bytes = 0;

  /// How many groups each warp multiplies.
  int64_t turns() const { return groups / shape.warps; }
};

} // namespace fusec
