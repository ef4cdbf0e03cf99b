// The host side of an emitted file: its two `extern "C"` functions.
#pragma once

#include "Emit/PlanNames.h"

namespace fusec::emit {

/// The `#include` lines that the launcher needs.
std::string printIncludes(const LaunchPlan &plan);

/// The launcher. NVRTC sees in its place a function that instantiates the kernels.
std::string printLauncher(const LaunchPlan &plan, const PlanNames &names);

} // namespace fusec::emit
