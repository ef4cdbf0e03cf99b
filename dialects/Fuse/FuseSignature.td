// What a caller sees of a program.

#ifndef FUSE_SIGNATURE_TD
#define FUSE_SIGNATURE_TD

include "Fuse/FuseBase.td"

def Fuse_OpenDim : Fuse_Attr<"OpenDim", "dim"> {
  let summary = "A size given at launch";
  let description = [{
    The i-th open dimension is the symbol `s<i>`. `usual` guides tiling and made-up inputs.
    `leading` marks the product of the dimensions that `...` stands for.
  }];
  let parameters = (ins StringRefParameter<>:$name, "int64_t":$usual,
                        DefaultValuedParameter<"bool", "false">:$leading);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Fuse_Port : Fuse_Attr<"Port", "port"> {
  let summary = "A parameter or result";
  let description = [{
    `type` is the tensor as it lies in memory. With `channels_last` its last axis is the
    caller's axis 1. With `leading` its first axis stands for `...`. `by_value` marks a scalar
    passed at launch, and `mut` a parameter that the program updates.
  }];
  let parameters = (ins StringRefParameter<>:$name, "::fusec::fuse::TensorType":$type,
                        DefaultValuedParameter<"bool", "false">:$mut,
                        DefaultValuedParameter<"bool", "false">:$by_value,
                        DefaultValuedParameter<"bool", "false">:$channels_last,
                        DefaultValuedParameter<"bool", "false">:$leading);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Fuse_Requirement : Fuse_Attr<"Requirement", "requires"> {
  let summary = "A condition on the open dimensions: `size >= 0`";
  let parameters = (ins Fuse_SizeParameter:$size, StringRefParameter<>:$message);
  let assemblyFormat = "`<` $size `,` $message `>`";
}

def Fuse_Signature : Fuse_Attr<"Signature", "signature"> {
  let summary = "The parameters, results and open dimensions of a program";
  let parameters = (ins OptionalArrayRefParameter<"OpenDimAttr">:$dims,
                        OptionalArrayRefParameter<"PortAttr">:$params,
                        OptionalArrayRefParameter<"PortAttr">:$results,
                        OptionalArrayRefParameter<"RequirementAttr">:$requirements,
                        DefaultValuedParameter<"bool", "false">:$seeded);
  let assemblyFormat = [{
    `<` (`dims` `[` $dims^ `]`)? (`params` `[` $params^ `]`)? (`results` `[` $results^ `]`)?
    (`requirements` `[` $requirements^ `]`)? (`seeded` `=` $seeded^)? `>`
  }];
}

def Fuse_Precision : I32Enum<"Precision", "how products are computed", [
    I32EnumCase<"F32", 0, "f32">, I32EnumCase<"TF32", 1, "tf32">, I32EnumCase<"IEEE", 2, "ieee">]> {
  let cppNamespace = "::fusec::fuse";
}
def Fuse_PrecisionAttr : EnumAttr<Fuse_Dialect, Fuse_Precision, "precision">;

#endif
