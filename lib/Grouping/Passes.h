// The pass that decides what each kernel computes.
#pragma once

#include "mlir/Pass/Pass.h"

#include <functional>
#include <memory>

namespace fusec {

/// `fuse-form-groups`: chooses the values that reach memory, and wraps the ops between them in
/// `fuse.group`s. It never fails: at worst every op gets a group of its own. Where it could do with
/// fewer kernels than its rules first ask for, it does, unless `mayTakeBack` is set and says no.
/// With `rewrites`, factors may leave the sums of a chain of products.
std::unique_ptr<mlir::Pass> createFormGroupsPass(std::function<bool()> mayTakeBack = {},
                                                 bool rewrites = true);

void registerGroupingPasses();

} // namespace fusec
