// The main loop of a stack of layers: each one's staged loop runs in the prologue of the next.
#pragma once

#include "Lowering/Doubts.h"
#include "Lowering/StagedLoop.h"

#include <deque>

namespace fusec::lowering {

class StackLoop {
public:
  StackLoop(Thread &thread, const MemoryMap &inputs, const StackPlan &plan);

  /// The results of the last layer.
  Held run();

private:
  Thread &thread;
  const MemoryMap &inputs;
  const StackPlan &plan;
  /// For split products.
  std::optional<Doubts> doubts;
  std::deque<StagedLoop> loops;
};

} // namespace fusec::lowering
