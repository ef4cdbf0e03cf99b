// How long a stack of layers takes in each shape.
#pragma once

#include "Loops/Shapes.h"
#include "Loops/Stack.h"

namespace fusec {

ShapeEstimate estimateStack(const LoopGraph &graph, const Stack &stack,
                            const fuse::Schedule &schedule);

/// The schedules that fit. None if the graph is no stack.
Ranking rankStack(const LoopGraph &graph);

} // namespace fusec
