// The pass that decides what each kernel computes.
#pragma once

#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec {

/// `fuse-form-groups`: chooses the values that reach memory, and wraps the ops between them in
/// `fuse.group`s. It never fails: at worst every op gets a group of its own.
std::unique_ptr<mlir::Pass> createFormGroupsPass();

void registerGroupingPasses();

} // namespace fusec
