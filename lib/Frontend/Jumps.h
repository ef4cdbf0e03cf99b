// Shows each function that jumps the values that eager PyTorch would show it.
//
// Elsewhere a kernel may be more exact than PyTorch: it keeps 16-bit values in float32, and fuses
// products into sums. At a jump, that small difference becomes a whole step.
#pragma once

#include "Frontend/Graph.h"

namespace fusec::frontend {

/// `operands` of `function`, in the type to which PyTorch converts them first if it jumps. So
/// `x == 0.3` asks for the 0.3 of the type of `x`.
SmallVector<Object, 3> convertForJump(Graph &graph, const ScalarFunction &function,
                                      ArrayRef<Object> operands);

/// Gives PyTorch's roundings to the values that reach a jump through maps, views and extremes: each
/// result of an operator is rounded to its type in `dtypes`, and each product before it is added.
/// Products are also rounded in the differences that reach the edge of a domain, as in `sqrt`.
/// A float32 `tanh` that reaches such an edge, or a sum of two, is kept from its coarse form.
void roundBeforeJumps(mlir::Block &body, const llvm::DenseMap<mlir::Value, DType> &dtypes);

} // namespace fusec::frontend
