// Writing to a part of a tensor, which gives a new tensor.
#pragma once

#include "Frontend/Primitives.h"

namespace fusec::frontend {

/// `input` with `value` folded in wherever `picked` has its elements from. That is a gather from
/// the view of `input` at `index`, and `value` has its rank. The monoid is one of `fuse.scatter`.
Tensor putPicked(Graph &graph, StringRef monoid, const Tensor &input, ArrayRef<Size> index,
                 const Tensor &picked, const Tensor &value);

/// `input` with `part` where its view at `index` lies. Each index is a size, plus perhaps a
/// multiple of an axis of `part`.
Tensor putSlice(Graph &graph, const Tensor &input, ArrayRef<Size> index, const Tensor &part);

} // namespace fusec::frontend
