// How long a window over a product takes in each shape.
#pragma once

#include "Loops/HaloLayout.h"
#include "Loops/Shapes.h"

namespace fusec {

struct HaloEstimate : ShapeEstimate {
  int64_t residency = 0;
};

HaloEstimate estimateHalo(const LoopGraph &graph, const Halo &halo, const HaloLayout &layout);

/// The best schedules that fit. None if the graph has no halo.
Ranking rankHalo(const LoopGraph &graph);

} // namespace fusec
