// A stack of narrow layers, whose weights all stay in shared memory.
//
// Each layer is a staged main loop. Its accumulators lie in registers as the next layer wants its
// rows, so a tile of rows passes through all layers with no barrier, and a block walks over tiles.
// Between two layers there may be maps, and reductions over the width such as a norm's.
#pragma once

#include "Loops/StageLayout.h"

namespace fusec {

struct Stack {
  struct Layer {
    const Node *product;
    Ref rows, columns;
    unsigned depth, column;
  };

  /// In the order in which they run. Each one's column is the next one's depth.
  llvm::SmallVector<Layer, 4> layers;
  /// The axes of the rows, fastest first.
  llvm::SmallVector<unsigned, 3> rows;

  /// Nothing unless the graph's products are marked as one, and are one.
  static std::optional<Stack> of(const LoopGraph &graph);
};

/// Whether the graph has a product that is marked for this.
bool hasStack(const LoopGraph &graph);

/// The few numbers that a stack's schedule follows from.
struct StackShape {
  /// Each takes 64 rows.
  int64_t warpgroups, residency;
};

inline constexpr StackShape kStackShapes[] = {{1, 1}, {2, 1}, {3, 1}, {4, 1}, {1, 2},
                                              {2, 2}, {3, 2}, {1, 3}, {2, 3}, {2, 4}};

fuse::Schedule scheduleOf(const LoopGraph &graph, const Stack &stack, StackShape shape);

/// The layouts of each layer's main loop.
struct StackPlan {
  /// Fails unless the schedule is that of one of the shapes.
  static llvm::Expected<StackPlan> of(Variables &variables);

  Stack stack;
  llvm::SmallVector<std::pair<MatrixLayout, StageLayout>, 0> loops;
};

} // namespace fusec
