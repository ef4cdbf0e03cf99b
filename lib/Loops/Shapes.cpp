#include "Loops/Shapes.h"

#include "Loops/ChainCost.h"
#include "Loops/HaloCost.h"
#include "Loops/StackCost.h"

namespace fusec {

double ShapeEstimate::overlapped(double order) const {
  double sum = 0;
  for (double part : {issue, shared, tensor, level2, memory, latency})
    sum += std::pow(part, order);
  return std::pow(sum, 1 / order);
}

Ranking rankShapes(const LoopGraph &graph) {
  if (hasHalo(graph))
    return rankHalo(graph);
  return hasStack(graph) ? rankStack(graph) : rankChain(graph);
}

} // namespace fusec
