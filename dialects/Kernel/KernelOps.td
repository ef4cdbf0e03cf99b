// The kernel dialect: one GPU thread's program, and how the host launches it.

#ifndef KERNEL_OPS_TD
#define KERNEL_OPS_TD

include "Fuse/FuseSignature.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let summary = "One GPU thread's program";
  let description = [{
    Each op is one CUDA statement or expression. Control flow is `scf.for` and `scf.if` without
    results, and scalar arithmetic is `arith`. State lives in arrays.

    | type | CUDA |
    |---|---|
    | `i1`, `i32`, `i64`, `f32` | `bool`, `int`, `long long`, `float` |
    | `ui64` | `unsigned long long`: a descriptor, a barrier or the seed |
    | `memref<2x4xf32>`, `memref<f32>` | an array or a variable |
    | `memref<?xf32>` | a pointer; `f16`, `bf16` and 8-bit elements have the table's device types |
    | `none` | a tensor map |

    A value whose location is a NameLoc is declared under that name; the others are printed
    where they are used. An `scf.for` with the attribute `kernel.unroll` is fully unrolled, and
    any other is kept rolled. Its location names its counter.
  }];
  let cppNamespace = "::fusec::kernel";
  let useDefaultAttributePrinterParser = 1;
  let dependentDialects = ["::fusec::fuse::FuseDialect", "::mlir::arith::ArithDialect",
                           "::mlir::scf::SCFDialect"];
}

class Kernel_Attr<string name, string attrMnemonic> : AttrDef<Kernel_Dialect, name> {
  let mnemonic = attrMnemonic;
}

def Kernel_Size : Kernel_Attr<"Size", "size"> {
  let summary = "A size over the open dimensions";
  let parameters = (ins Fuse_SizeParameter:$value);
  let assemblyFormat = "`<` $value `>`";
}

def Kernel_Buffer : Kernel_Attr<"Buffer", "buffer"> {
  let summary = "A tensor in the workspace, `offset` bytes past its aligned start";
  let parameters = (ins StringRefParameter<>:$name, "::fusec::fuse::TensorType":$type,
                        Fuse_SizeParameter:$offset);
  let assemblyFormat = "`<` $name `,` $type `,` $offset `>`";
}

def Kernel_TensorMap : Kernel_Attr<"TensorMap", "tensor_map"> {
  let summary = "How the copy engine reads boxes of a tensor";
  let description = [{
    The tensor has up to five sides, adjacent elements first, with the sizes `shape`. It starts
    `offset` elements into its memory, and `strides` count elements. A box takes `box` elements of
    each side, `steps` apart; with `remainder`, only those of side 1 that whole boxes leave over.
    Rows of 128 bytes land in shared memory with the 128-byte swizzle, and others in order.
    Elements outside the tensor read as zero. `element` is `f32`, `f16`, `bf16`, or `tf32`, which
    rounds float32.
  }];
  let parameters = (ins "::mlir::Type":$element, Fuse_ShapeParameter:$shape,
                        Fuse_ShapeParameter:$strides, ArrayRefParameter<"int64_t">:$box,
                        ArrayRefParameter<"int64_t">:$steps,
                        DefaultValuedParameter<"bool", "false">:$remainder,
                        DefaultValuedParameter<"int64_t", "0">:$offset);
  let assemblyFormat = [{
    `<` $element `,` $shape `by` $strides `,` `[` $box `]` `by` `[` $steps `]`
    (`remainder` $remainder^)? (`offset` $offset^)? `>`
  }];
}

def Kernel_Binding : Kernel_Attr<"Binding", "binding"> {
  let summary = "What the launcher passes for one argument of a kernel";
  let description = [{
    `source` is `param`, `result`, `buffer` or `dim`, counted by `index`, or `seed`. `written`
    marks a tensor that the kernel stores to. If a pointer is not a multiple of `alignment`
    bytes, the launcher takes the kernel's unaligned variant. With `map`, the argument is a
    tensor map over the tensor; the unaligned variant gets the same facts in plain words. The loads
    of an `ordered` tensor stay where they are written, which those of read-only memory need not.
  }];
  let parameters = (ins StringRefParameter<>:$source, "int64_t":$index,
                        DefaultValuedParameter<"bool", "false">:$written,
                        DefaultValuedParameter<"int64_t", "0">:$alignment,
                        OptionalParameter<"TensorMapAttr">:$map,
                        DefaultValuedParameter<"bool", "false">:$ordered);
  let assemblyFormat = "`<` struct(params) `>`";
}

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

def Kernel_ProgramOp : Kernel_Op<"program", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "The kernels of one program, in the order of their launches";
  let description = [{
    `workspace` is the end of the last buffer. The launcher rounds the caller's workspace up to
    256 bytes, and asks for that much more.
  }];
  let arguments = (ins StrAttr:$name, Fuse_Signature:$signature, Fuse_PrecisionAttr:$precision,
                       StrAttr:$arch, OptionalAttr<StrAttr>:$source,
                       TypedArrayAttrBase<Kernel_Buffer, "buffers">:$buffers,
                       Kernel_Size:$workspace);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name $precision qualified($signature) attr-dict-with-keyword $region";
}

def Kernel_FuncOp : Kernel_Op<"func", [IsolatedFromAbove, NoTerminator, SingleBlock,
                                       HasParent<"ProgramOp">]> {
  let summary = "A `__global__` function and its launch";
  let description = [{
    The grid has `blocks` blocks of `threads` threads, and an empty one is not launched.
    `max_blocks`, if given, caps the grid: such a kernel loops over its tiles. `residency` is how
    many blocks must fit one multiprocessor, and `cluster` how many form a cluster. `summary`
    becomes the comment above the function.

    A kernel with a binding that asks for alignment is a template on `bool kAligned`.
  }];
  let arguments = (ins StrAttr:$name, StrAttr:$summary,
                       TypedArrayAttrBase<Kernel_Binding, "bindings">:$bindings,
                       Kernel_Size:$blocks, I64Attr:$threads,
                       DefaultValuedAttr<I64Attr, "0">:$shared_bytes,
                       DefaultValuedAttr<I64Attr, "1">:$residency,
                       DefaultValuedAttr<I64Attr, "1">:$cluster,
                       OptionalAttr<I64Attr>:$max_blocks);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$name attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    BindingAttr getBinding(::mlir::BlockArgument argument);
  }];
}

def Kernel_CommentOp : Kernel_Op<"comment"> {
  let summary = "Says what the next statements do";
  let arguments = (ins StrAttr:$text);
  let assemblyFormat = "$text attr-dict";
  let hasVerifier = 0;
}

def Kernel_BreakOp : Kernel_Op<"break"> {
  let summary = "Leaves the innermost loop";
  let assemblyFormat = "attr-dict";
}

def Kernel_BuiltinOp : Kernel_Op<"builtin", [Pure]> {
  let summary = "`threadIdx.x`, `blockIdx.x` or `gridDim.x`, as an `int`";
  let arguments = (ins StrAttr:$variable);
  let results = (outs I32:$result);
  let assemblyFormat = "$variable attr-dict";
}

def Kernel_IndexOp : Kernel_Op<"index", [Pure]> {
  let summary = "Integer arithmetic";
  let description = [{
    The map's one result, with its dimensions and then its symbols given by the operands, which
    are `i32` or `i64`. All of it is computed in the result's type, or in `i64` if an operand is
    one. No dividend is negative, so C's `/` and `%` serve.
  }];
  let arguments = (ins AffineMapAttr:$map, Variadic<AnySignlessInteger>:$inputs);
  let results = (outs AnySignlessInteger:$result);
  let assemblyFormat = "$map `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)";
}

def Kernel_ArrayOp : Kernel_Op<"array"> {
  let summary = "An array or variable in registers; with `zeroed`, it starts as zeros";
  let arguments = (ins UnitAttr:$zeroed);
  let results = (outs Res<AnyStaticShapeMemRef, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`zeroed` $zeroed^)? attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Kernel_SharedOp : Kernel_Op<"shared", [Pure]> {
  let summary = "An array `offset` bytes into the block's shared memory, which is aligned to 1024";
  let arguments = (ins I64Attr:$offset);
  let results = (outs AnyStaticShapeMemRef:$result);
  let assemblyFormat = "$offset attr-dict `:` type($result)";
}

class Kernel_AccessOp<string mnemonic, list<Trait> traits = []> : Kernel_Op<mnemonic, traits> {
  let assemblyFormat =
      "$base `[` $indices `]` attr-dict `:` functional-type(operands, results)";
}

def Kernel_LoadOp : Kernel_AccessOp<"load"> {
  let summary = "`base[i][j]`; a 16-bit element becomes a float, and a byte an `int`";
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$base, Variadic<AnySignlessInteger>:$indices);
  let results = (outs AnyType:$result);
}

def Kernel_StoreOp : Kernel_Op<"store"> {
  let summary = "`base[i][j] = value`; a narrower element takes the value converted";
  let arguments = (ins AnyType:$value, Arg<AnyMemRef, "", [MemWrite]>:$base,
                       Variadic<AnySignlessInteger>:$indices);
  let assemblyFormat = "$value `,` $base `[` $indices `]` attr-dict `:` type(operands)";
}

def Kernel_SliceOp : Kernel_AccessOp<"slice", [Pure]> {
  let summary = "`base[i]`: a row of an array, or with every index given, an element by reference";
  let arguments = (ins AnyMemRef:$base, Variadic<AnySignlessInteger>:$indices);
  let results = (outs AnyStaticShapeMemRef:$result);
}

def Kernel_AddressOp : Kernel_AccessOp<"address", [Pure]> {
  let summary = "`&base[i][j]`, or `base + i` for a pointer";
  let arguments = (ins AnyMemRef:$base, Variadic<AnySignlessInteger>:$indices);
  let results = (outs AnyMemRef:$result);
}

// `callee<constants..., kAligned>(arguments...)`, where `aligned` asks for the last.
class Kernel_CallLikeOp<string mnemonic, list<Trait> traits = []> : Kernel_Op<mnemonic, traits> {
  let arguments = (ins StrAttr:$callee, Variadic<AnyType>:$inputs,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$constants, UnitAttr:$aligned);
  let results = (outs Optional<AnyType>:$result);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, results)";
}

def Kernel_ApplyOp : Kernel_CallLikeOp<"apply", [Pure]> {
  let summary = "Calls a function of the toolkit or the device library that has no effects";
}

def Kernel_CallOp : Kernel_CallLikeOp<"call"> {
  let summary = "Calls a function of the toolkit or the device library that has effects";
}

def Kernel_WgmmaOp : Kernel_Op<"wgmma"> {
  let summary = "Starts one warpgroup matrix instruction";
  let description = [{
    `d = a * b + (accumulate ? d : 0)` on 64 rows, twice as many columns as `d` has elements, and
    32 bytes of depth. `element` is `tf32`, `bf16` or `f16`. `a` is four words, held as floats, or a
    descriptor, and `b` is a descriptor. An operand is depth-major, unless it has 16-bit elements in
    shared memory and is marked as transposed.
  }];
  let arguments = (ins TypeAttr:$element, AnyStaticShapeMemRef:$d, AnyType:$a, UI64:$b,
                       I1:$accumulate, UnitAttr:$transpose_a, UnitAttr:$transpose_b);
  let assemblyFormat = [{
    $element $d `,` $a `,` $b `,` $accumulate attr-dict `:` type($d) `,` type($a)
  }];
}

#endif
