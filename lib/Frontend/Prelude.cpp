#include "Frontend/Prelude.h"

#include "Frontend/Parser.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace fusec::frontend {
namespace {

constexpr llvm::StringLiteral kSources[] = {
#include "Frontend/attention.fuse.inc"
    ,
#include "Frontend/elementwise.fuse.inc"
    ,
#include "Frontend/gradients.fuse.inc"
    ,
#include "Frontend/indices.fuse.inc"
    ,
#include "Frontend/losses.fuse.inc"
    ,
#include "Frontend/norms.fuse.inc"
    ,
#include "Frontend/pools.fuse.inc"
    ,
#include "Frontend/primitives.fuse.inc"
    ,
#include "Frontend/products.fuse.inc"
    ,
#include "Frontend/reductions.fuse.inc"
    ,
#include "Frontend/resampling.fuse.inc"
    ,
#include "Frontend/scans.fuse.inc"
    ,
#include "Frontend/scatters.fuse.inc"
    ,
#include "Frontend/shapes.fuse.inc"
    ,
#include "Frontend/windows.fuse.inc"
};

/// `BatchNorm2d` and `batch_norm2d` have one stem.
std::string stemOf(StringRef name) {
  std::string stem = name.lower();
  llvm::erase(stem, '_');
  return stem;
}

} // namespace

const File &prelude() {
  static const File kFile = [] {
    File file;
    for (StringRef source : kSources) {
      Diagnostics diagnostics(source, "prelude");
      parseFile(tokenize(source, diagnostics), Dialect::Prelude, file, diagnostics);
      if (diagnostics.hasErrors())
        llvm::reportFatalInternalError(StringRef(diagnostics.render()));
    }
    return file;
  }();
  return kFile;
}

Object applyNative(const Call &call, StringRef name, Arguments arguments) {
  for (ArrayRef<Primitive> table :
       {basicPrimitives(), indexPrimitives(), einsumPrimitives(), shapePrimitives(),
        productPrimitives(), poolPrimitives(), gradientPrimitives()})
    for (const Primitive &primitive : table)
      if (primitive.name == name)
        return primitive.apply(call, arguments);
  // What follows the function's own operands is `inplace`, which means nothing here.
  return applyFunction(call, name, arguments.take_front(findScalarFunction(name)->arity));
}

std::string hintForUnknownOperator(StringRef name, ArrayRef<StringRef> defs) {
  SmallVector<StringRef> known(defs);
  known.push_back("return");
  for (const auto &[operatorName, function] : prelude().defs)
    if (!operatorName.starts_with("_"))
      known.push_back(operatorName);
  if (name.ends_with("_") && llvm::is_contained(known, name.drop_back()))
    return ("; nothing works in place, so write x = " + name.drop_back() + "(x, ...)").str();
  if (llvm::is_contained(known, (name + "2d").str()))
    return llvm::formatv("; did you mean '{0}1d', '{0}2d' or '{0}3d'?", name);
  for (size_t suffix : {0, 2}) {
    if (suffix > 0 && (name.size() < 3 || !name.ends_with("d") || !llvm::isDigit(name.end()[-2])))
      break;
    for (StringRef candidate : known)
      if (stemOf(candidate) == stemOf(name.drop_back(suffix)))
        return ("; did you mean '" + candidate + "'?").str();
  }
  StringRef hint =
      llvm::StringSwitch<StringRef>(name)
          .Case("math.remainder", "; it is a - b * round(a / b), and not the remainder of '%'")
          .Case("swish", "; did you mean 'silu'?")
          .Cases({"deconv2d", "convT2d"}, "; did you mean 'conv_transpose2d'?")
          .Cases({"deconv3d", "convT3d"}, "; did you mean 'conv_transpose3d'?")
          .Case("tensordot", "; write it with einsum")
          .Case("upsample", "; did you mean 'interpolate'?")
          .Cases({"movedim", "moveaxis"}, "; write it with permute")
          .Cases({"avg", "average", "reduce_mean"}, "; did you mean 'mean'?")
          .Cases({"cast", "astype", "type"}, "; did you mean 'to'?")
          .Cases({"Tensor", "Parameter", "randn"}, "; data comes in as a kernel's parameter")
          .Case("print", "; to see a value, return it and use `fusec run`")
          .Cases({"cuda", "cpu", "item", "numpy"},
                 "; a kernel's tensors are on the GPU, and stay there")
          .Cases({"sort", "argsort", "topk", "median", "kthvalue"}, "; sorting stays with PyTorch")
          .Cases({"nonzero", "argwhere", "masked_select", "unique", "bincount"},
                 "; the size of its result depends on data, so it stays with PyTorch")
          .Default("");
  std::string nearest = hint.empty() ? suggest(name, known) : hint.str();
  return nearest.empty() ? "; docs/operators.md lists the operators" : nearest;
}

} // namespace fusec::frontend
