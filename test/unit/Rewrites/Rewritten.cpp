#include "Rewritten.h"

#include "Fuse/IndexExpr.h"
#include "Interpreter/Compare.h"
#include "Rewrites/Passes.h"

#include "mlir/Pass/PassManager.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace mlir;

namespace fusec {
namespace {

constexpr double kInfinity = INFINITY, kNaN = NAN;

fuse::ProgramOp programOf(ModuleOp module) { return *module.getOps<fuse::ProgramOp>().begin(); }

OwningOpRef<ModuleOp> simplify(ModuleOp module, bool algebraic) {
  OwningOpRef<ModuleOp> copy = module.clone();
  PassManager passes(module.getContext());
  passes.addPass(createSimplifyPass(algebraic));
  EXPECT_TRUE(succeeded(passes.run(*copy)));
  return copy;
}

/// The first parameter lies around `centre`, and each of `poison` replaces one of its elements.
HostCall makeCall(fuse::SignatureAttr signature, const std::vector<int64_t> &dims,
                  ArrayRef<double> poison, double centre = 0) {
  std::mt19937 bits(poison.size());
  HostCall call{.dims = dims};
  for (fuse::PortAttr port : signature.getParams()) {
    ReferenceTensor tensor;
    for (AffineExpr size : port.getType().getShape())
      tensor.shape.push_back(fuse::evaluate(size, {}, dims));
    tensor.values.resize(llvm::product_of(tensor.shape));
    double least = port.getName().contains("var") ? 0.5 : call.params.empty() ? centre - 1 : -1;
    for (double &value : tensor.values)
      value = least + static_cast<double>(bits()) * 0x1p-31;
    if (call.params.empty() && !tensor.values.empty())
      for (double value : poison)
        tensor.values[bits() % tensor.values.size()] = value;
    call.params.push_back(toHostTensor(tensor));
  }
  return call;
}

/// How far a non-finite result may change.
enum class Leeway : uint8_t { None, StaysNonFinite, Any };

void expectSame(const ReferenceTensor &found, const ReferenceTensor &expected, Leeway leeway) {
  ASSERT_EQ(found.shape, expected.shape);
  for (auto [i, value, want] : llvm::enumerate(found.values, expected.values)) {
    bool same = value == want || (std::isnan(value) && std::isnan(want));
    if (std::isfinite(want))
      same = std::abs(value - want) <= 1e-9 * (1 + std::abs(want));
    else if (leeway != Leeway::None)
      same = !std::isfinite(value) || leeway == Leeway::Any;
    ASSERT_TRUE(same) << expected.name << "[" << i << "] is " << value << ", expected " << want;
  }
}

} // namespace

Rewritten::Rewritten(StringRef spec, const FrontendOptions &options, bool mayBeRefused) {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  auto module = translate(spec, "test.fuse", options, context);
  if (!module) {
    std::string message = toString(module.takeError());
    EXPECT_TRUE(mayBeRefused) << message;
    return;
  }
  written = std::move(*module);
  tidied = simplify(*written, false);
  rewritten = simplify(*written, true);
}

std::string Rewritten::notes() const {
  std::string lines;
  if (ArrayAttr notes = isValid() ? programOf(*rewritten).getRewritesAttr() : ArrayAttr())
    for (StringRef note : notes.getAsValueRange<StringAttr>())
      lines += note.str() + "\n";
  return lines;
}

void Rewritten::expectSameResults(const llvm::StringMap<int64_t> &sizes, bool saturates) const {
  ASSERT_TRUE(isValid());
  SCOPED_TRACE(notes());
  fuse::SignatureAttr signature = programOf(*written).getSignature();
  std::vector<int64_t> dims;
  for (fuse::OpenDimAttr dim : signature.getDims())
    dims.push_back(sizes.at(dim.getLeading() ? "N" : dim.getName()));
  for (fuse::RequirementAttr requirement : signature.getRequirements())
    ASSERT_GE(fuse::evaluate(requirement.getSize(), {}, dims), 0) << requirement.getMessage().str();

  for (const std::vector<double> &poison :
       {std::vector<double>{}, {kNaN}, {kInfinity, -kInfinity}}) {
    SCOPED_TRACE(testing::PrintToString(poison));
    HostCall call = makeCall(signature, dims, poison);
    ReferenceOutputs expected = llvm::cantFail(interpret(programOf(*written), call));
    auto check = [&](ModuleOp module, Leeway leeway) {
      ReferenceOutputs found = llvm::cantFail(interpret(programOf(module), call));
      for (auto [tensor, want] : llvm::zip_equal(found, expected))
        expectSame(tensor, want, leeway);
    };
    check(*tidied, Leeway::None);
    if (!notes().empty())
      check(*rewritten, poison.size() < 2 ? Leeway::None
                        : saturates       ? Leeway::Any
                                          : Leeway::StaysNonFinite);
  }

  if (notes().empty())
    return;
  for (double centre : {0, 1000}) {
    HostCall before = makeCall(signature, dims, {}, centre), after = before;
    storeOutputs(programOf(*written),
                 llvm::cantFail(interpret(programOf(*rewritten), before, Arithmetic::Mode)), after);
    for (const Comparison &output :
         llvm::cantFail(checkCall(programOf(*written), before, after, /*rewritten=*/true)))
      EXPECT_TRUE(output.passed()) << "in float32, around " << centre << ": " << output.describe();
  }
}

} // namespace fusec
