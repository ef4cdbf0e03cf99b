// Counts of a graph's work that no schedule changes, and the rates that every estimate shares.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

constexpr double kCyclesPerMicrosecond = 1755;
/// What one more kernel adds.
constexpr double kLaunchCycles = 4000;
/// Of the whole GPU.
constexpr double kMemoryBytesPerCycle = 1700;

/// The instructions for each element of `node`, or for each of its terms.
double costOf(const Node &node);

/// The bytes that `load` gets from memory. Of a tensor that earlier loads of the graph read too,
/// it gets only what they can have left, and finds the rest in a cache.
double newBytesOf(const LoopGraph &graph, const Node &load);

/// All that the graph loads and stores.
double memoryBytesOf(const LoopGraph &graph);

} // namespace fusec
