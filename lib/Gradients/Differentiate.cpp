// The `fuse-differentiate` pass. Each `fuse.grad` becomes one sweep back over the ops before it.
// They are taken in order, so a later one finds the ordinary ops that an earlier one left.

#include "Gradients/Derivatives.h"
#include "Gradients/Extrema.h"
#include "Gradients/Kinks.h"
#include "Gradients/Passes.h"
#include "Gradients/Scatter.h"
#include "Gradients/Transpose.h"
#include "Gradients/WeightedMeans.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fusec::fuse;
using llvm::Error;

namespace fusec::gradients {
namespace {

/// Each order of derivative can multiply the size of a program.
constexpr size_t kMaxOps = 200'000;

/// The row of the table for `op`. Null if it is no scalar function, or has none.
const Derivative *derivativeOf(Operation *op) {
  if (auto rule = dyn_cast<DerivativeOp>(op))
    return findDerivative(rule.getRule());
  auto map = dyn_cast<MapOp>(op);
  return map ? findDerivative(map.getScalarFunction().name) : nullptr;
}

/// The weighted mean whose unrounded result `rule` is about, if it is.
std::optional<WeightedMean> meanOf(DerivativeOp rule) {
  return rule.getRule() == kUnrounded ? WeightedMean::of(rule.getInputs().front()) : std::nullopt;
}

/// An op as differentiation sees it: a `fuse.derivative` stands in for the op before it.
struct Step {
  explicit Step(Operation *op) : op(op) {
    if (auto rule = dyn_cast<DerivativeOp>(op)) {
      results.push_back(rule.getValue());
      inputs = rule.getInputs();
      return;
    }
    llvm::copy_if(op->getResults(), std::back_inserter(results),
                  [](Value result) { return !ruleOf(result) && varies(result); });
    inputs = op->getOperands();
  }

  /// Softmax and logsumexp are the same whatever they subtract, so their maximum is a constant.
  static bool varies(Value result) {
    auto reduce = result.getDefiningOp<ReduceOp>();
    if (reduce && llvm::is_contained({"logsumexp", "moments"}, reduce.getMonoid()))
      return result != reduce.getResult(0);
    return isa<FloatType>(elementOf(result));
  }

  bool passesOn(unsigned input) const {
    const Derivative *row = derivativeOf(op);
    return !row || (input < std::size(row->by) && row->by[input]);
  }

  Operation *op;
  SmallVector<Value, 3> results, inputs;
};

class Sweep {
public:
  /// Adds to `centred` the gradients from which it subtracts a sum that `sumByResults` gave.
  Sweep(GradOp op, SmallVector<Value> &centred) : op(op), builder(op), centred(centred) {}

  Error run(DenseSet<Value> &pinned) {
    // Ties share a gradient by a rule that compares the elements with their extremum.
    SmallVector<Operation *> extrema;
    for (const Step &step : findSteps())
      for (Value result : step.results)
        if (isa<DerivativeOp>(step.op) ? isExtremum(result) : findsExtrema(step.op))
          extrema.push_back(result.getDefiningOp());
    for (Operation *extremum : extrema)
      for (unsigned operand = 0; operand < extremum->getNumOperands(); ++operand)
        pin(extremum->getOperand(operand), pinned);

    const SmallVector<Step> steps = findSteps();
    for (auto [output, cotangent] : llvm::zip_equal(op.getOutputs(), op.getCotangents()))
      add(output, cotangent);
    for (const Step &step : steps)
      if (Error error = transpose(step))
        return error;
    for (auto [input, result] : llvm::zip_equal(op.getInputs(), op.getGradients())) {
      nameAfter(input);
      Value gradient = cotangentOf(input);
      gradient = gradient ? gradient : builder.number(0, shapeOf(input).size());
      result.replaceAllUsesWith(
          builder.alias(builder.broadcast(gradient, shapeOf(input)), elementOf(result)));
    }
    builder.shareSums();
    op.erase();
    return Error::success();
  }

private:
  /// The steps between the inputs and the outputs, last first.
  SmallVector<Step> findSteps() {
    active = {op.getInputs().begin(), op.getInputs().end()};
    SmallVector<Step> forward, backward;
    for (Operation &earlier : llvm::make_range(op->getBlock()->begin(), op->getIterator())) {
      Step step(&earlier);
      if (llvm::none_of(llvm::enumerate(step.inputs), [&](auto input) {
            return active.contains(input.value()) && step.passesOn(input.index());
          }))
        continue;
      active.insert_range(step.results);
      forward.push_back(std::move(step));
    }
    DenseSet<Value> reached(op.getOutputs().begin(), op.getOutputs().end());
    for (const Step &step : llvm::reverse(forward)) {
      if (llvm::none_of(step.results, [&](Value result) { return reached.contains(result); }))
        continue;
      for (auto [number, input] : llvm::enumerate(step.inputs))
        if (step.passesOn(number))
          reached.insert(input);
      backward.push_back(step);
    }
    return backward;
  }

  void nameAfter(Value value) {
    const StringRef name = nameOf(value);
    builder.setName(name.empty() ? "grad" : "grad_" + name.str());
  }

  void add(Value value, Value share) {
    Value &total = cotangents[value];
    nameAfter(value);
    if (total)
      shared.insert(value);
    total = total ? builder.map("add", {total, share}) : share;
  }

  /// Once all shares are in, it takes the type that it has in eager. Null if there is none.
  Value cotangentOf(Value value) {
    Value &total = cotangents[value];
    if (total && isNarrow(elementOf(value)) && !value.getDefiningOp<ViewOp>())
      total = builder.convert(total, elementOf(value));
    return total;
  }

  static Error refuse(const Step &step, const Twine &what) {
    const StringRef name = nameOf(step.results.front());
    return llvm::createStringError(
        "cannot differentiate " + (name.empty() ? "a step" : "'" + name.str() + "'") + ": " + what);
  }

  Error transpose(const Step &step) {
    // The share of a product or a pool has gone straight past the view that is its operand.
    if (llvm::none_of(step.results, [&](Value result) { return cotangents.lookup(result); }))
      return Error::success();
    if (auto reduce = dyn_cast<ReduceOp>(step.op))
      return transposeReduction(reduce, step);
    const Value result = step.results.front(), cotangent = cotangentOf(result);
    if (isa<MapOp, DerivativeOp>(step.op))
      return transposeFunction(step, cotangent);
    if (auto scan = dyn_cast<ScanOp>(step.op)) {
      nameAfter(skipViews(scan.getTerms()));
      for (auto [input, share] : llvm::zip(step.inputs, transposeScan(scan, cotangent, builder)))
        if (active.contains(input))
          add(input, share);
      return Error::success();
    }
    for (auto [number, input] : llvm::enumerate(step.inputs)) {
      if (!active.contains(input))
        continue;
      nameAfter(skipViews(input));
      if (auto product = dyn_cast<ContractOp>(step.op)) {
        const Share share = transposeContraction(product, number, cotangent, builder);
        // As in eager, each product's share has its operand's type, so that is how it is stored.
        if (Value own = skipViews(share.cotangent);
            isNarrow(elementOf(share.value)) && own.getDefiningOp<ContractOp>())
          own.setType(fuse::TensorType::get(shapeOf(own), elementOf(share.value)));
        add(share.value, share.cotangent);
      } else if (auto view = dyn_cast<ViewOp>(step.op)) {
        add(input, transposeWindow(Window::of(view), shapeOf(input), cotangent, builder));
      } else if (auto gather = dyn_cast<GatherOp>(step.op)) {
        add(input, transposeGather(gather, cotangent, builder));
      } else if (auto scatter = dyn_cast<ScatterOp>(step.op)) {
        add(input, transposeScatter(scatter, /*byTerms=*/number == 0, cotangent, builder));
      } else {
        return refuse(step, "it has no derivative");
      }
    }
    return Error::success();
  }

  Error transposeFunction(const Step &step, Value cotangent) {
    const Derivative *row = derivativeOf(step.op);
    if (!row) {
      auto map = dyn_cast<MapOp>(step.op);
      return refuse(step, "the function '" +
                              (map ? map.getFunction() : cast<DerivativeOp>(step.op).getRule()) +
                              "' has no derivative");
    }
    const Value result = step.results.front();
    Site site{{builder, cotangent}, {builder, result}};
    for (auto [term, input] : llvm::zip(std::array{&site.a, &site.b, &site.c}, step.inputs))
      *term = {builder, input};
    if (auto rule = dyn_cast<DerivativeOp>(step.op))
      site.c = useWeightedMean(rule, cotangent).value_or(site.c);
    for (auto [rule, input] : llvm::zip(row->by, step.inputs)) {
      if (!rule || !active.contains(input))
        continue;
      nameAfter(skipViews(input));
      // An extremum's operand is the larger of the two.
      Exprs shape(shapeOf(result));
      for (auto [size, own] : llvm::zip_equal(shape, shapeOf(input)))
        if (size == 1)
          size = own;
      add(input, builder.sumTo(rule(site).value, shape, shapeOf(input)));
    }
    return Error::success();
  }

  /// Notes the unrounded result of a weighted mean. At its softmax, gives the sum of the weights
  /// times their gradients, unless those have shares from elsewhere.
  std::optional<Term> useWeightedMean(DerivativeOp rule, Value cotangent) {
    if (const auto mean = meanOf(rule))
      means.try_emplace(mean->softmax, *mean, rule.getValue());
    const auto found = means.find(rule);
    if (found == means.end())
      return std::nullopt;
    const auto &[mean, unrounded] = found->second;
    if (llvm::any_of(mean.path, [&](Value value) { return shared.contains(value); }))
      return std::nullopt;
    nameAfter(mean.total());
    const Value sum = sumByResults(mean, unrounded, cotangentOf(ContractOp(mean.product)), builder);
    if (!sum)
      return std::nullopt;
    centred.push_back(cotangent);
    return Term(builder, sum);
  }

  Error transposeReduction(ReduceOp reduce, const Step &step) {
    const StringRef monoid = reduce.getMonoid();
    const Value x = step.inputs.front();
    const unsigned rank = shapeOf(x).size();
    auto ofState = [&](unsigned component) {
      return cotangents.lookup(reduce.getResult(component));
    };
    auto times = [&](Value a, Value b) { return builder.map("mul", {a, b}); };
    nameAfter(skipViews(x));
    if (monoid == "sum") {
      add(x, ofState(0));
    } else if (monoid == "product") {
      const Site site{{builder, ofState(0)}, {builder, reduce.getResult(0)}, {builder, x}};
      add(x, findDerivative("product")->by[0](site).value);
    } else if (monoid == "max" || monoid == "min") {
      const Share share = sendToFirst(reduce, ofState(0), builder);
      add(share.value, share.cotangent);
    } else if (monoid == "logsumexp" && step.inputs.size() == 1) {
      add(x, times(builder.map("exp", builder.map("sub", {x, reduce.getResult(0)})), ofState(1)));
    } else if (monoid == "moments" && step.inputs.size() == 1) {
      // The deviations sum to zero, so M2 does not change with the mean.
      if (Value ofSquares = ofState(2))
        add(x, times(builder.map("sub", {x, reduce.getResult(1)}),
                     times(ofSquares, builder.number(2, rank))));
      if (Value ofMean = ofState(1)) {
        AffineExpr count = builder.size(1);
        for (int64_t axis : reduce.getAxes())
          count = count * shapeOf(x)[axis];
        add(x, builder.map("div", {ofMean, builder.iota(count, Exprs(shapeOf(x)))}));
      }
    } else {
      return refuse(step, "the reduction '" + monoid + "' has no derivative");
    }
    return Error::success();
  }

  GradOp op;
  Builder builder;
  /// The values that depend on an input.
  DenseSet<Value> active;
  DenseMap<Value, Value> cotangents;
  /// The values whose cotangents have several shares.
  DenseSet<Value> shared;
  /// By the rule of each softmax, its mean and that one's unrounded result.
  DenseMap<Operation *, std::pair<WeightedMean, Value>> means;
  SmallVector<Value> &centred;
};

/// Removes the rules and what is unused. A conversion becomes the type of its only source.
void clearUp(Block &body, bool differentiated) {
  eraseUnused(body);
  if (!differentiated)
    return;
  for (MapOp map : llvm::make_early_inc_range(body.getOps<MapOp>())) {
    Value source = map.getOperand(0);
    if (map.getFunction() != "convert" || !isNarrow(elementOf(map)) || !elementOf(source).isF32() ||
        !source.hasOneUse() ||
        !isa_and_present<MapOp, ContractOp, ScatterOp, ScanOp>(source.getDefiningOp()))
      continue;
    source.setType(map.getType());
    map.replaceAllUsesWith(source);
    map.erase();
  }
}

struct DifferentiatePass : PassWrapper<DifferentiatePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DifferentiatePass)

  StringRef getArgument() const override { return "fuse-differentiate"; }
  StringRef getDescription() const override { return "Replace each fuse.grad by ordinary ops"; }

  void runOnOperation() override {
    for (ProgramOp program : getOperation().getOps<ProgramOp>())
      if (Error error = differentiate(program)) {
        program.emitError(toString(std::move(error)));
        return signalPassFailure();
      }
  }
};

} // namespace
} // namespace fusec::gradients

Error fusec::differentiate(ProgramOp program) {
  using namespace gradients;
  Block &body = *program.getBody();
  const auto requests = llvm::to_vector(body.getOps<GradOp>());
  const auto products = llvm::to_vector(body.getOps<ContractOp>());
  DenseSet<Value> pinned;
  // A softmax from a kept maximum and total adds up to 1 only on the very same scores.
  SmallVector<Value> scores, centred;
  for (DerivativeOp rule : llvm::to_vector(body.getOps<DerivativeOp>()))
    if (const auto mean = meanOf(rule)) {
      pin(mean->values(), pinned);
      scores.push_back(mean->scores());
    }
  for (GradOp request : requests) {
    if (Error error = Sweep(request, centred).run(pinned))
      return error;
    if (body.getOperations().size() > kMaxOps)
      return llvm::createStringError(
          llvm::formatv("the gradients take too many basic operations; the limit is {0}", kMaxOps));
  }
  for (Value value : llvm::concat<Value>(scores, centred))
    pinUnrounded(value, pinned);
  llvm::for_each(scores, pinShift);
  if (!requests.empty())
    keepFloat32BeforeJumps(program, products);
  clearUp(body, !requests.empty());
  return Error::success();
}

void fusec::registerGradientsPasses() { PassRegistration<gradients::DifferentiatePass>(); }
