// Beside each element this carries its loss: how much larger it would be without cancellation.
// Sums and differences create losses, and other functions pass them on by their slopes.
//
// Terms of random sign are expected to add up to their root sum of squares, so only a sum that
// falls short of that has lost anything. Otherwise every long sum would excuse any error.

#include "Interpreter/Cancellation.h"

#include "Interpreter/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec {
namespace {

double finiteOrZero(double value) { return std::isfinite(value) ? value : 0; }

/// The sizes of the terms of one sum.
struct TermSizes {
  double count = 0, sum = 0, squares = 0;

  void add(double size) {
    count += 1;
    sum += size;
    squares += size * size;
  }

  /// A total too small to be chance means that all the terms cancelled, by construction.
  double lossOf(double total) const {
    constexpr double kBeyondChance = 0x1p-20;
    double expected = std::sqrt(squares);
    double size = std::abs(total) < kBeyondChance * expected ? sum : expected;
    return finiteOrZero(std::max(size - std::abs(total), 0.0));
  }
};

/// `x` holds the function's operands, and then their losses.
double lossOfMap(const ScalarFunction &function, const double *x) {
  SmallVector<double> point(x, x + function.arity);
  const double *losses = x + function.arity;
  double value = function.evaluate(x), loss = 0;
  for (unsigned i = 0; i < function.arity; ++i) {
    if (function.linearity == Linearity::Joint) {
      loss = std::max(loss, std::abs(x[i]) + losses[i] - std::abs(value));
    } else if (losses[i] > 0) {
      // The gentler side's slope, so that a step does not count as an infinite one.
      constexpr double kNudge = 0x1p-24;
      auto change = [&](double direction) {
        point[i] = x[i] + direction * kNudge * losses[i];
        return std::abs(function.evaluate(point.data()) - value) / kNudge;
      };
      const double gentler = std::min(change(1), change(-1));
      // An equality steps to both sides.
      loss += function.jumps && gentler * kNudge >= 1 ? 0 : gentler;
      point[i] = x[i];
    }
  }
  return finiteOrZero(loss);
}

class LossTracker {
public:
  LossTracker(ProgramOp program, const HostCall &call)
      : values(program, call, Arithmetic::Float64) {}

  void visit(Operation *op) {
    values.evaluate(op);
    // Integers are exact.
    if (fuse::isInteger(op->getResult(0)) || (isa<MapOp>(op) && meetsIntegers(cast<MapOp>(op))))
      return;
    TypeSwitch<Operation *>(op)
        .Case<ViewOp, GatherOp, ScatterOp, ScanOp, MapOp, ReduceOp, ContractOp>(
            [&](auto typed) { track(typed); });
  }

  void release(Value value) {
    values.release(value);
    losses.erase(value);
  }

  double uncancelledNormOf(Value value) const {
    auto size = [](const double *x) { return finiteOrZero(std::abs(x[0]) + x[1]); };
    double squares = 0;
    for (double element : mapElements(values.extentsOf(value), withLosses(value), size))
      squares += element * element;
    return std::sqrt(squares);
  }

private:
  LazyTensor lossOf(Value value) const {
    auto found = losses.find(value);
    return found != losses.end() ? found->second : LazyTensor::uniform(values.extentsOf(value), 0);
  }

  /// The tensors of `operands`, and then their losses.
  SmallVector<LazyTensor> withLosses(ValueRange operands) const {
    SmallVector<LazyTensor> tensors;
    for (Value operand : operands)
      tensors.push_back(values.tensorOf(operand));
    for (Value operand : operands)
      tensors.push_back(lossOf(operand));
    return tensors;
  }

  /// Sets the loss of `result`, a fold of `axes`, from the sizes of its terms and its own value.
  void trackFold(Value result, ArrayRef<int64_t> axes, ArrayRef<LazyTensor> operands,
                 function_ref<double(ArrayRef<Row>, int64_t)> sizeOfTerm,
                 function_ref<double(const TermSizes &, double)> lossOfFold) {
    std::vector<double> elements = values.tensorOf(result).gather();
    sweep(values.termExtentsOf(result.getDefiningOp()), axes, operands, [&](const Strip &strip) {
      std::vector<TermSizes> sizes(strip.outputs);
      strip.forEachRow([&](ArrayRef<Row> rows, int64_t length) {
        for (int64_t i = 0; i < length; ++i)
          sizes[i * strip.step].add(sizeOfTerm(rows, i));
      });
      for (int64_t i = 0; i < strip.outputs; ++i)
        elements[strip.position(i)] = lossOfFold(sizes[i], elements[strip.position(i)]);
    });
    losses[result] = LazyTensor::dense(values.extentsOf(result), std::move(elements));
  }

  void track(ViewOp op) {
    LazyTensor loss = values.applyView(op, lossOf(op.getSource()), 0);
    losses[op] = std::move(loss);
  }

  void track(GatherOp op) {
    LazyTensor loss = values.applyGather(op, lossOf(op.getSource()));
    losses[op] = std::move(loss);
  }

  void track(ScatterOp op) {
    std::vector<double> loss = lossOf(op.getBase()).gather();
    const std::vector<double> inherited = lossOf(op.getTerms()).gather();
    if (op.getMonoid() == "sum") {
      const std::vector<double> terms = values.tensorOf(op.getTerms()).gather();
      std::vector<TermSizes> sizes(loss.size());
      for (auto [size, start, lost] :
           llvm::zip_equal(sizes, values.tensorOf(op.getBase()).gather(), loss))
        size.add(std::abs(start) + lost);
      values.forEachTerm(op, [&](size_t term, size_t place) {
        sizes[place].add(std::abs(terms[term]) + inherited[term]);
      });
      for (auto [size, total, lost] : llvm::zip_equal(sizes, values.tensorOf(op).gather(), loss))
        lost = size.lossOf(total);
    } else if (op.getMonoid() != "product") {
      values.forEachTerm(op, [&](size_t term, size_t place) {
        loss[place] = std::max(op.getMonoid() == "last" ? 0 : loss[place], inherited[term]);
      });
    }
    losses[op] = LazyTensor::dense(values.extentsOf(op.getResult()), std::move(loss));
  }

  void track(ScanOp op) {
    if (op.getMonoid() == "product" || op.getMonoid() == "logsumexp")
      return;
    const std::vector<double> terms = values.tensorOf(op.getTerms()).gather();
    const std::vector<double> weights = values.tensorOf(op->getOperands().back()).gather();
    std::vector<double> sizes = lossOf(op.getTerms()).gather();
    values.forEachStep(op, [&](int64_t at, int64_t before) {
      sizes[at] += std::abs(terms[at]);
      if (before < 0)
        return;
      const double kept = op.getMonoid() == "sum"      ? 1
                          : op.getMonoid() == "linear" ? weights[at]
                                                       : std::exp(weights[before] - weights[at]);
      sizes[at] = std::hypot(sizes[at], kept * sizes[before]);
    });
    for (auto [size, total] : llvm::zip_equal(sizes, values.tensorOf(op).gather()))
      size = finiteOrZero(std::max(size - std::abs(total), 0.0));
    losses[op] = LazyTensor::dense(values.extentsOf(op.getResult()), std::move(sizes));
  }

  void track(MapOp op) {
    const ScalarFunction &function = op.getScalarFunction();
    Extents shape = values.extentsOf(op);
    // An extreme is one of the elements, so that element's distance from it is 0 at any precision.
    const bool fromExtreme = function.linearity == Linearity::Joint &&
                             llvm::any_of(llvm::map_range(op.getInputs(), skipViews), isExtremum);
    std::vector<double> loss = mapElements(shape, withLosses(op.getInputs()), [&](const double *x) {
      return fromExtreme && x[0] == x[function.arity - 1] && function.evaluate(x) == 0
                 ? 0
                 : lossOfMap(function, x);
    });
    losses[op] = LazyTensor::dense(shape, std::move(loss));
  }

  void track(ContractOp op) {
    SmallVector<LazyTensor> operands = withLosses(op.getOperands());
    operands.push_back(values.liveTermsOf(op));
    auto size = [](ArrayRef<Row> rows, int64_t i) {
      double lhs = std::abs(rows[0][i]), rhs = std::abs(rows[1][i]);
      return rows[4][i] != 0 ? lhs * rhs + rows[2][i] * rhs + lhs * rows[3][i] : 0;
    };
    trackFold(op, op.getAxes(), operands, size, std::mem_fn(&TermSizes::lossOf));
  }

  void track(ReduceOp op) {
    if (op.getInputs().size() != 1)
      return;
    SmallVector<LazyTensor> operands = withLosses(op.getInputs());
    auto size = [](ArrayRef<Row> rows, int64_t i) { return std::abs(rows[0][i]) + rows[1][i]; };
    auto inherited = [](ArrayRef<Row> rows, int64_t i) { return rows[1][i]; };
    auto lossOfMean = [](const TermSizes &terms, double mean) {
      return finiteOrZero(terms.lossOf(mean * terms.count) / terms.count);
    };
    auto typical = [](const TermSizes &terms, double) {
      return finiteOrZero(terms.sum / terms.count);
    };
    for (auto [result, component] : llvm::zip(op.getStates(), op.getMonoidInfo().components)) {
      if (op.getMonoid() == "sum")
        trackFold(result, op.getAxes(), operands, size, std::mem_fn(&TermSizes::lossOf));
      else if (component == "mean")
        trackFold(result, op.getAxes(), operands, size, lossOfMean);
      else if (component == "max" || component == "min")
        trackFold(result, op.getAxes(), operands, inherited, typical);
    }
  }

  Evaluator values;
  /// A value that is missing has lost nothing.
  DenseMap<Value, LazyTensor> losses;
};

} // namespace

std::vector<double> measureUncancelledNorms(ProgramOp program, const HostCall &call) {
  LossTracker tracker(program, call);
  walkWithLiveness(
      program, [&](Operation *op) { tracker.visit(op); },
      [&](Value value) { tracker.release(value); });
  std::vector<double> norms;
  for (Value output : program.getBody()->back().getOperands())
    norms.push_back(tracker.uncancelledNormOf(output));
  return norms;
}

} // namespace fusec
