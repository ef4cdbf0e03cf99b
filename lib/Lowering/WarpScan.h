// A scan inside a kernel with other work, whose rows each lie in one warp.
#pragma once

#include "Lowering/Evaluator.h"

namespace fusec::lowering {

/// The running folds of `node`, each in the thread that has its last term.
Held scanInWarp(Evaluator &evaluator, const Node &node);

} // namespace fusec::lowering
