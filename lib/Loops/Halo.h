// A window over the results of a product, which never reach memory.
//
// A block multiplies a tile of pixels with its halo, a few channels at a time, and leaves the
// results in shared memory. Neighbouring blocks each compute the pixels that they share. The window
// is a depthwise convolution or a pool. Its results are stored, or are the rows of one more
// product, which sums over the channels: so it is in an inverted residual block.
#pragma once

#include "Loops/Stages.h"

namespace fusec {

struct Halo {
  /// All that the window takes depends on `axis` and `tap` only through `stride * axis + dilation *
  /// tap`. One of the two factors is 1.
  struct Side {
    unsigned axis;
    std::optional<unsigned> tap;
    int64_t stride = 1, dilation = 1;
  };

  const Node *product = nullptr, *window = nullptr;
  /// The product's operands that vary with the pixel and with the channel, and what the window
  /// takes.
  Ref rows, columns, crossing;
  unsigned channel = 0, depth = 0;
  /// Of the pixels, fastest first.
  llvm::SmallVector<Side, 3> sides;
  /// What the window and the steps after it need that varies only with the channel and the taps.
  llvm::SmallVector<const Node *, 4> weights;
  /// The product of the window's results, if there is one, and the axis of its own columns.
  const Node *outer = nullptr;
  unsigned outerColumn = 0;

  /// The side after the fastest, if the window slides along it, and else the fastest again.
  size_t down() const { return sides.size() > 1 && sides[1].tap ? 1 : 0; }

  /// Nothing unless the graph's marked product has such a window.
  static std::optional<Halo> of(const LoopGraph &graph);
};

/// Whether the graph has a product that is marked for this.
bool hasHalo(const LoopGraph &graph);

} // namespace fusec
