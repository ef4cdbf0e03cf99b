// A loop graph in plain numbers, at the usual sizes, for weighing thousands of schedules.
#pragma once

#include "Loops/PipeLayout.h"
#include "Loops/Target.h"

#include <array>
#include <bit>

namespace fusec::tiling {

/// Bit `i` stands for axis `i`.
using AxisMask = uint64_t;

constexpr bool has(AxisMask mask, unsigned axis) { return (mask >> axis & 1) != 0; }

/// How a load or store moves through its tensor.
struct Stream {
  /// For each axis, the elements that one step moves, and a power of two known to divide that.
  llvm::SmallVector<int64_t, 12> strides, alignments;
  /// The position at the axes' start, as far as it is a constant.
  int64_t offset = 0;
  int64_t elementBytes = 4;
  /// All that it reaches.
  double bytes = 0;
  /// Whether earlier loads have brought all of that from memory.
  bool isCached = false;
  /// Whether some of its elements lie outside the tensor.
  bool padded = false;
};

/// How an axis moves the indices of a product's operand. Axes of one direction move them alike.
struct Move {
  /// 0 if the operand does not vary with the axis.
  unsigned direction = 0;
  int64_t step = 0;
  /// The most distinct steps that it makes.
  int64_t reach = INT64_MAX;
};

/// One condition on the terms of a product.
struct Condition {
  AxisMask axes;
  /// The share of the terms that meet it.
  double share;
};

struct Workload {
  struct Step {
    Node::Kind kind;
    AxisMask axes = 0, folded = 0;
    llvm::SmallVector<unsigned, 3> operands;
    /// Instructions for each element, or each term.
    double cost = 0;
    /// A state's components, and the registers that each takes.
    int components = 1, words = 1;
    /// Whether joining two states mixes their components.
    bool isCoupled = false;
    Stream stream;
    /// Whether it lies below a reduction that is broadcast back.
    bool isEarly = false;
    /// Whether it is an operand that needs only `const` parameters, so that a copy is made once.
    bool isPrepared = false;

    bool reduces() const { return kind == Node::Kind::Reduce || kind == Node::Kind::Contract; }
  };

  explicit Workload(const LoopGraph &graph);

  /// The largest tensor that is loaded at or below a step; null if there is none.
  const Stream *largestBelow(unsigned step) const;
  /// The members of `mask` by their stride in `stream`, those with none last.
  llvm::SmallVector<unsigned> byStride(AxisMask mask, const Stream *stream) const;
  /// Calls `visit` on `root` and each step below it, once, but not at or below `stop`.
  void walk(unsigned root, llvm::function_ref<void(const Step &)> visit,
            std::optional<unsigned> stop = {}) const;
  double points(AxisMask mask) const;

  const LoopGraph &graph;
  Target target;
  llvm::SmallVector<int64_t> extents;
  AxisMask all = 0, open = 0, stored = 0, spreadable = 0, prologue = 0;
  /// The axes over which a reduction is broadcast back.
  AxisMask broadcast = 0;
  /// Those of them along which a scan runs.
  AxisMask scanned = 0;
  /// Whether a cluster may take what a block leaves of them.
  bool sharesRows = false;
  /// One for each of the graph's nodes.
  llvm::SmallVector<Step, 0> steps;
  llvm::SmallVector<std::pair<unsigned, Stream>, 1> stores;
  std::optional<unsigned> product;
  /// The reductions of the graph's summaries, and the axes that they fold.
  llvm::SmallVector<unsigned, 2> summaries;
  AxisMask summarised = 0;
  /// The step that crosses shared memory under each setting of `relayout`.
  std::array<std::optional<unsigned>, 3> crossings;
  /// The largest load, and the largest load or store.
  const Stream *mainLoad = nullptr, *main = nullptr;

  // Of the product.

  /// The axes that decide which terms exist, and the share that does.
  AxisMask live = 0;
  double liveShare = 1;
  llvm::SmallVector<Condition, 3> conditions;
  /// For each operand and axis.
  std::array<llvm::SmallVector<Move, 0>, 2> moves;
  WordForm form = WordForm::Split;
  int64_t maxRun = 0;
  /// Whether the operands are plain matrices, and how the piped loop could take each for its rows
  /// and for its columns.
  bool isPlain = false;
  std::array<std::optional<Major>, 2> asRows, asColumns;
  std::array<Presplit, 2> presplits{};
  /// The axis along which the copy engine could store the results.
  std::optional<unsigned> boxAxis;
  /// If the piped loop can take the operands, their `rowAlignmentOf`.
  int64_t rowAlignment = kTileRowBytes;

  Presplit presplit(const fuse::Schedule &schedule) const {
    return presplits[schedule.swap != 0 ? 0 : 1];
  }
  RowFeed feed(const fuse::Schedule &schedule) const {
    return {rowAlignment, presplit(schedule), schedule, target.hasCopyEngine};
  }
};

} // namespace fusec::tiling
