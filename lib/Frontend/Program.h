// Turns a spec's kernel into a fuse.program: its parameters, its body, then its signature.
#pragma once

#include "Frontend/Frontend.h"
#include "Frontend/Spec.h"
#include "Fuse/Fuse.h"

namespace fusec::frontend {

/// Null, with errors in the spec's diagnostics, if the spec is wrong.
mlir::OwningOpRef<mlir::ModuleOp> buildProgram(Spec &spec, const FrontendOptions &options,
                                               mlir::MLIRContext &context);

/// Of each parameter, as `buildProgram` finds it. Nothing, with errors in the spec's diagnostics,
/// if one is wrong.
std::optional<std::vector<ElementType>> evaluateElementTypes(Spec &spec);

} // namespace fusec::frontend
