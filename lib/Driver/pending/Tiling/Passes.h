// The pass that gives each group its schedule.
#pragma once

#include "mlir/Pass/Pass.h"

#include <functional>
#include <memory>
#include <string>

namespace fusec {

struct TileOptions {
  /// Picks one of a group's legal schedules, which come as text, best first by the cost model.
  /// Without it, the first is taken.
  std::function<size_t(llvm::StringRef group, llvm::ArrayRef<std::string> candidates)> choose;
};

/// `fuse-tile`: schedules each group that has no schedule yet. Where a reduction is spread over
/// blocks, it adds the group that finishes it.
std::unique_ptr<mlir::Pass> createTilePass(TileOptions options = {});

void registerTilingPasses();

} // namespace fusec
