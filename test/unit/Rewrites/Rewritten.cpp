#include "Rewritten.h"

#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"
#include "Interpreter/Interpreter.h"
#include "Rewrites/Passes.h"

#include "mlir/Pass/PassManager.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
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

/// How the parameters of one call are drawn. Each is uniform within 1 of 0, but for this.
struct Draw {
  const char *name = "signed";
  /// Of the first parameter, and of the others.
  double centre = 0, otherCentre = 0;
  /// Factors for the first two parameters.
  double scale = 1, secondScale = 1;
  /// Each replaces one element: of the first parameter, or of each of the others.
  std::vector<double> poison, otherPoison;
  /// Whether each run of the second parameter along its last axis sums to zero.
  bool balanced = false;
};

HostCall makeCall(fuse::SignatureAttr signature, const std::vector<int64_t> &dims, const Draw &draw,
                  unsigned round = 0) {
  std::mt19937 bits(draw.poison.size());
  HostCall call{.dims = dims};
  for (auto [number, port] : llvm::enumerate(signature.getParams())) {
    ReferenceTensor tensor{.element = fuse::elementTypeOf(port.getType())};
    for (AffineExpr size : port.getType().getShape())
      tensor.shape.push_back(fuse::evaluate(size, {}, dims));
    std::vector<double> &values = tensor.values;
    values.resize(llvm::product_of(tensor.shape));
    const double centre = port.getName().contains("var") ? 1.5
                          : number == 0                  ? draw.centre
                                                         : draw.otherCentre;
    const double scale = number == 0 ? draw.scale : number == 1 ? draw.secondScale : 1;
    for (double &value : values)
      value = (centre - 1 + static_cast<double>(bits()) * 0x1p-31) * scale;
    // Another round has the same parameters, and the input's values in another order.
    if (number == 0 && round > 0)
      std::ranges::shuffle(values, std::mt19937(round));
    if (draw.balanced && number == 1 && !tensor.shape.empty())
      for (auto run = values.begin(); run != values.end(); run += tensor.shape.back())
        *run -= std::reduce(run, run + tensor.shape.back());
    if (!values.empty())
      for (double value : number == 0 ? draw.poison : draw.otherPoison)
        if (number == 0 || bits() % 2 == 0)
          values[bits() % values.size()] = value;
    call.params.push_back(toHostTensor(tensor));
  }
  return call;
}

/// Which results may be NaN that are not in the program as it was written.
enum class Leeway : uint8_t { None, Infinities };

void expectSame(const ReferenceTensor &found, const ReferenceTensor &expected, Leeway leeway) {
  ASSERT_EQ(found.shape, expected.shape);
  for (auto [i, value, want] : llvm::enumerate(found.values, expected.values)) {
    bool same =
        std::isfinite(want) ? std::abs(value - want) <= 1e-9 * (1 + std::abs(want)) : value == want;
    if (std::isnan(value))
      same = std::isnan(want) || (leeway == Leeway::Infinities && std::isinf(want));
    ASSERT_TRUE(same) << expected.name << "[" << i << "] is " << value << ", expected " << want;
  }
}

void append(ReferenceOutputs &all, ReferenceOutputs more) {
  if (all.empty()) {
    all = std::move(more);
    return;
  }
  for (auto [tensor, rest] : llvm::zip_equal(all, more))
    llvm::append_range(tensor.values, rest.values);
}

/// The bound of the numerics page, with no allowance for results that cancel. What float32 keeps
/// finite must stay so.
void expectWithinBound(const ReferenceTensor &found, const ReferenceTensor &plain,
                       const ReferenceTensor &exact) {
  double squares = 0, ours = 0, theirs = 0, count = 0;
  for (auto [i, value, other, want] : llvm::enumerate(found.values, plain.values, exact.values)) {
    if (!std::isfinite(other) || !std::isfinite(want))
      continue;
    ASSERT_TRUE(std::isfinite(value))
        << exact.name << "[" << i << "] is " << value << ", expected " << want;
    squares += want * want;
    ours += (value - want) * (value - want);
    theirs += (other - want) * (other - want);
    ++count;
  }
  // Among a few elements, the roundings of either may all be lucky.
  constexpr double kFewestElements = 8;
  if (count >= kFewestElements)
    EXPECT_LE(std::sqrt(ours), std::max(3e-6 * std::sqrt(squares), 4 * std::sqrt(theirs)))
        << exact.name << " has the norm " << std::sqrt(squares);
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

void Rewritten::expectSameResults(const llvm::StringMap<int64_t> &sizes) const {
  ASSERT_TRUE(isValid());
  SCOPED_TRACE(notes());
  fuse::SignatureAttr signature = programOf(*written).getSignature();
  std::vector<int64_t> dims;
  for (fuse::OpenDimAttr dim : signature.getDims())
    dims.push_back(sizes.at(dim.getLeading() ? "N" : dim.getName()));
  for (fuse::RequirementAttr requirement : signature.getRequirements())
    ASSERT_GE(fuse::evaluate(requirement.getSize(), {}, dims), 0) << requirement.getMessage().str();

  auto run = [](ModuleOp module, const HostCall &call,
                Arithmetic arithmetic = Arithmetic::Float64) {
    return llvm::cantFail(interpret(programOf(module), call, arithmetic));
  };
  const std::pair<Draw, Leeway> exact[] = {
      {{}, Leeway::None},
      {{.name = "NaN", .poison = {kNaN}}, Leeway::None},
      {{.name = "infinite inputs", .poison = {kInfinity, -kInfinity}}, Leeway::Infinities},
      {{.name = "all infinite", .poison = {kInfinity, -kInfinity, 0}, .otherPoison = {kInfinity}},
       Leeway::Infinities},
      {{.name = "zero factors", .poison = {0, kInfinity}, .otherPoison = {0}}, Leeway::Infinities}};
  for (const auto &[draw, leeway] : ArrayRef(exact).take_front(notes().empty() ? 3 : 5)) {
    SCOPED_TRACE(draw.name);
    const HostCall call = makeCall(signature, dims, draw);
    const ReferenceOutputs expected = run(*written, call);
    auto check = [&](ModuleOp module, Leeway allowed) {
      for (auto [tensor, want] : llvm::zip_equal(run(module, call), expected))
        expectSame(tensor, want, allowed);
    };
    check(*tidied, Leeway::None);
    if (!notes().empty())
      check(*rewritten, leeway);
  }

  if (notes().empty())
    return;
  for (const Draw &draw : {Draw{},
                           {.name = "uncentred", .centre = 1000},
                           {.name = "balanced filter", .centre = 30, .balanced = true},
                           {.name = "positive", .centre = 1, .otherCentre = 1},
                           {.name = "huge", .centre = 1, .scale = 1e38, .secondScale = 1e-30},
                           {.name = "tiny", .scale = 1e-36, .secondScale = 1e36}}) {
    SCOPED_TRACE(draw.name);
    // Small results are drawn several times, so that neither side's error is a matter of luck.
    constexpr size_t kEnoughElements = 32, kMaxRounds = 8;
    ReferenceOutputs ours, theirs, exactly;
    for (unsigned round = 0; round < kMaxRounds; ++round) {
      const HostCall call = makeCall(signature, dims, draw, round);
      append(ours, run(*rewritten, call, Arithmetic::Mode));
      append(theirs, run(*written, call, Arithmetic::Mode));
      append(exactly, run(*written, call));
      if (exactly.front().values.size() >= kEnoughElements)
        break;
    }
    for (auto [found, plain, want] : llvm::zip_equal(ours, theirs, exactly))
      expectWithinBound(found, plain, want);
  }
}

} // namespace fusec
