// Writing by index, and the other ops whose kernels are laid out by rule.

#ifndef FUSE_SCATTER_OPS_TD
#define FUSE_SCATTER_OPS_TD

include "Fuse/FuseBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Fuse_ScatterOp : Op<Fuse_Dialect, "scatter", [Pure, AttrSizedOperandSegments]> {
  let summary = "Folds terms into the places that their keys name: the adjoint of a gather";
  let description = [{
    Axis 0 of `terms` counts them, and its other axes span a row. `keys` is an `i64` of the same
    rank, which gives each term one of `places`; a key outside them counts as 0. Element `r` of term
    `t` goes to `result[index(keys[t], r)]`, and no two places share an element. The monoid is `sum`,
    `product`, `max`, `min` or `last`.

    The result starts as `base`. `distinct` promises that no key is repeated, or for `last`, that the final `places`
    terms leave nothing of the others and repeat no key.

    ```mlir
    %sums = fuse.scatter "sum" %messages[%receivers] of affine_map<() -> (100)>
        at affine_map<(d0, d1) -> (d0, d1)> into %zeros : (!edges, !keys, !nodes) -> !nodes
    ```

    Unless they are distinct, grouping replaces the keys by the results of their `sort`. It leaves
    `starts` out where the kernel goes through the terms, and not through the places. It drops a
    base that is the monoid's identity, if `index` reaches all of the result.
  }];
  let arguments = (ins StrAttr:$monoid, Fuse_Tensor:$terms, Variadic<Fuse_Tensor>:$keys,
                       Optional<Fuse_Tensor>:$base, AffineMapAttr:$places, AffineMapAttr:$index,
                       UnitAttr:$distinct);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $monoid $terms `[` (`distinct` $distinct^)? $keys `]` `of` $places `at` $index
    (`into` $base^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::AffineExpr countTerms() { return getTerms().getType().getShape().front(); }
    ::mlir::AffineExpr countPlaces() { return getPlaces().getResult(0); }
    /// The shape that `index` maps from: the places, and then a row.
    ::llvm::SmallVector<::mlir::AffineExpr> getPlacedShape();
  }];
}

def Fuse_SortOp : Op<Fuse_Dialect, "sort", [Pure]> {
  let summary = "A stable sort of the keys of scatters";
  let description = [{
    All are vectors of `i32`. `sorted[j]` is `keys[order[j]]`, and `starts[p]` is how many keys are
    below `p`. Every key is below the last `p`.
  }];
  let arguments = (ins Fuse_Tensor:$keys);
  let results = (outs Fuse_Tensor:$sorted, Fuse_Tensor:$order, Fuse_Tensor:$starts);
  let assemblyFormat = "$keys attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::AffineExpr countKeys() { return getKeys().getType().getShape().front(); }
    ::mlir::AffineExpr countPlaces();
  }];
}

def Fuse_ScanOp : Op<Fuse_Dialect, "scan", [Pure]> {
  let summary = "The running fold along one axis";
  let description = [{
    Each element is the `sum`, `product` or `logsumexp` of the terms up to it on `axis`, or with
    `reversed`, of those from it on. Their gradients take two more monoids, in which a second tensor
    of the same shape says how much of the result before is kept:

    | monoid | `y[i]` |
    |---|---|
    | `linear` | `terms[i] + y[i - 1] * weights[i]`, or `terms[i]` if the weight is 0 |
    | `decayed` | `terms[i] + y[i - 1] * exp(weights[i - 1] - weights[i])`, for weights that never fall |

    ```mlir
    %running = fuse.scan "sum" %x along 1 : (!fuse.tensor<[8, 64], f32>) -> !fuse.tensor<[8, 64], f32>
    ```
  }];
  let arguments = (ins StrAttr:$monoid, Fuse_Tensor:$terms, Optional<Fuse_Tensor>:$weights,
                       I64Attr:$axis, UnitAttr:$reversed);
  let results = (outs Fuse_Tensor:$result);
  let assemblyFormat = [{
    $monoid $terms (`by` $weights^)? `along` $axis (`reversed` $reversed^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Fuse_FixedGroupOp : Op<Fuse_Dialect, "fixed_group", [Pure, IsolatedFromAbove, SingleBlock,
                                                         NoTerminator]> {
  let summary = "A group whose kernels are laid out by rule, and need no schedule";
  let description = [{
    The results are those of the body's last op, which is a `scatter`, a `sort` or a `scan`.
    The ops before it compute its terms, weights and distinct keys, and fold nothing.
    A scatter's base is an
    input that nothing needs afterwards, and the result takes its memory.
  }];
  let arguments = (ins StrAttr:$name, Variadic<Fuse_Tensor>:$inputs);
  let results = (outs Variadic<Fuse_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs) $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Operation *getRoot() { return &getBody()->back(); }
    /// The input that the result is written over; null if there is none.
    ::mlir::OpOperand *getBase();
  }];
}

#endif
