// How a chain lies on a multiprocessor: its digits, its tiles in shared memory, and its registers.
// Legality, cost and lowering all read this.
#pragma once

#include "Loops/BoxStore.h"
#include "Loops/ChainStrips.h"

#include <map>

namespace fusec {

/// The few numbers that a chain's schedule follows from.
struct ChainShape {
  /// Each takes 64 rows.
  int64_t warpgroups = 1;
  /// The length of one step along the stream.
  int64_t step = 64;
  /// As in `fuse::Schedule`.
  int64_t stages = 2, residency = 1, boxes = 0, turns = 0, split = 0;
  /// The blocks that share the columns of the results. Each computes all the terms.
  int64_t slabs = 1;
};

struct ChainLayout {
  /// The 16-bit elements of a line of shared memory.
  static constexpr int64_t kWidth = 64;

  /// A part of a tensor, as `[piece][line][element]`. Each piece is one box, of `kWidth` elements
  /// along adjacent memory.
  struct Tile {
    const Node *load;
    /// In terms of axes, but 0 along those that every tile spans whole.
    Sides box;
    int64_t pieces, lines;
    /// The elements of a line's pieces that products read.
    int64_t length;
    /// Whether it is fetched once for the whole stream, and which products read it.
    bool stays = false, feedsInner = false, feedsOuter = false;
    int64_t stages = 1;

    int64_t elements() const { return pieces * lines * kWidth; }
  };

  /// A tile as a product reads it.
  struct Operand {
    size_t tile;
    /// Whether the depth runs across the lines.
    bool isTransposed;
  };

  /// Fails if the chain does not fit a multiprocessor in this shape.
  static llvm::Expected<ChainLayout> of(const LoopGraph &graph, const Chain &chain,
                                        const ChainShape &shape);
  /// Fails too unless `schedule` is the one that its shape gives.
  static llvm::Expected<ChainLayout> of(const LoopGraph &graph, const Chain &chain,
                                        const fuse::Schedule &schedule);

  ChainShape shape;
  fuse::Schedule schedule;
  /// Whether a warp of its own drives the copy engine, for `wgmma`.
  bool hasProducer;
  /// Tiles that several products read are there once.
  llvm::SmallVector<Tile, 4> tiles;
  /// By load.
  std::map<const Node *, Operand> operands;
  /// Empty without spare warps. They have as many stages as the streamed tiles.
  ChainStrips strips;
  /// The shared memory of the tiles, strips and barriers, and what is left for boxes of results.
  int64_t bytes = 0, room = 0;
  std::optional<BoxStore> boxes;
  int64_t registers = 0;
  /// Whether registers allow a step to start while the outer products of the one before still run,
  /// and to load what its maps need while its inner products run.
  bool overlaps = false, loadsEarly = false;

  /// Each tile has a ring of stages, and the strips share one more.
  int64_t rings() const { return std::ssize(tiles) + (strips.values.empty() ? 0 : 1); }
  int64_t rows() const { return 64 * shape.warpgroups; }
  /// What a consumer thread may have, and a producer. Without the second, they trade none.
  int64_t consumerRegisters() const;
  std::optional<int64_t> producerRegisters() const;
  /// The warps beside the consumers and the one that drives the copy engine.
  int64_t spareWarps() const;
};

/// The depth that the instructions of an inner product cover.
int64_t paddedExtent(const LoopGraph &graph, unsigned axis);

} // namespace fusec
