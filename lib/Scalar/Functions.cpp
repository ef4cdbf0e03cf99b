#include "Scalar/Functions.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

static constexpr ScalarFunction kFunctions[] = {
    {.name = "add",
     .arity = 2,
     .evaluate = [](const double *x) { return x[0] + x[1]; },
     .device = "+",
     .linearity = Linearity::Joint,
     .trend = {Trend::Rising, Trend::Rising}},
};

llvm::ArrayRef<ScalarFunction> scalarFunctions() { return kFunctions; }

const ScalarFunction *findScalarFunction(llvm::StringRef name) {
  const auto *found = llvm::find_if(kFunctions, [&](const auto &row) { return row.name == name; });
  return found == std::end(kFunctions) ? nullptr : found;
}

} // namespace fusec
