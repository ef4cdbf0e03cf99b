// How long a chain takes in each shape. Grouping asks whether it pays, and tiling for the best.
#pragma once

#include "Loops/ChainLayout.h"
#include "Loops/Shapes.h"

namespace fusec {

ShapeEstimate estimateChain(const LoopGraph &graph, const Chain &chain, const ChainLayout &layout);

/// The schedules that fit. None if the graph is no chain.
Ranking rankChain(const LoopGraph &graph);

} // namespace fusec
