// Tidies a group after its body has been changed.
#pragma once

#include "Fuse/Fuse.h"

namespace fusec {

/// Erases the ops and inputs that the group's results do not need.
void prune(fuse::GroupOp group);

} // namespace fusec
