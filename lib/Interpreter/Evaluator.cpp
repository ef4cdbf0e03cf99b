#include "Interpreter/Evaluator.h"

#include "Fuse/IndexExpr.h"
#include "Scalar/Rounding.h"

#include "llvm/ADT/TypeSwitch.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec {
namespace {

#define __device__ // NOLINT(bugprone-reserved-identifier)
#include "fusec/device/random.cuh"
#undef __device__

/// Folds short runs of elements, then short runs of those states, and so on. That keeps rounding
/// errors near those of PyTorch's trees; a single running state would lose far more.
class Cascade {
public:
  static constexpr size_t kMaxComponents = 4;
  using State = std::array<double, kMaxComponents>;

  Cascade(const Monoid &monoid, bool inFloat32) : monoid(&monoid), inFloat32(inFloat32) {
    levels.push_back(identity());
  }

  void addElement(double element) {
    monoid->add(levels[0].data(), element);
    carry();
  }

  void addState(const State &state) {
    monoid->merge(levels[0].data(), state.data());
    carry();
  }

  State finish() {
    for (size_t level = 0; level + 1 < levels.size(); ++level)
      promote(level);
    return levels.back();
  }

private:
  static constexpr uint64_t kRun = 32;

  State identity() const {
    State state{};
    llvm::copy(monoid->identity, state.begin());
    return state;
  }

  void round(State &state) const {
    if (inFloat32)
      for (double &component : state)
        component = roundToF32(component);
  }

  void promote(size_t level) {
    if (level + 1 == levels.size())
      levels.push_back(identity());
    monoid->merge(levels[level + 1].data(), levels[level].data());
    round(levels[level + 1]);
    levels[level] = identity();
  }

  void carry() {
    round(levels[0]);
    size_t level = 0;
    for (uint64_t runs = ++count; runs % kRun == 0; runs /= kRun)
      promote(level++);
  }

  const Monoid *monoid;
  bool inFloat32;
  uint64_t count = 0;
  SmallVector<State, 3> levels;
};

/// Adds the products of one row of terms to `sums`, in order, as a chain of FMAs does.
template <class Sum>
void addProducts(ArrayRef<Row> rows, int64_t length, int64_t step, Sum *sums) {
  Row lhs = rows[0], rhs = rows[1], live = rows[2];
  if (live.stride != 0) {
    for (int64_t i = 0; i < length; ++i)
      if (live[i] != 0)
        sums[i * step] = static_cast<Sum>(sums[i * step] + lhs[i] * rhs[i]);
  } else if (live[0] != 0 && step != 0) {
    for (int64_t i = 0; i < length; ++i)
      sums[i] = static_cast<Sum>(sums[i] + lhs[i] * rhs[i]);
  } else if (live[0] != 0) {
    Sum sum = *sums;
    for (int64_t i = 0; i < length; ++i)
      sum = static_cast<Sum>(sum + lhs[i] * rhs[i]);
    *sums = sum;
  }
}

/// PyTorch's formula in float32, which cancels for negative operands.
double geluInFloat32(const double *x) {
  return x[0] * 0.5 * (1 + roundToF32(std::erf(x[0] / std::numbers::sqrt2)));
}

/// Rounds to 16 bits. A value that float32's errors could push over a tie goes to the far side,
/// since a device may round it either way.
void roundUnluckily(std::vector<double> &values, double (*round)(const double *)) {
  constexpr double kDoubt = 3e-6;
  double squares = 0;
  for (double value : values)
    squares += std::isfinite(value) ? value * value : 0;
  double typical = std::sqrt(squares / static_cast<double>(values.size()));
  for (double &value : values) {
    double nearest = round(&value), doubt = kDoubt * std::max(std::abs(value), typical);
    double pushed = value + std::copysign(doubt, value - nearest);
    value = value == nearest || !std::isfinite(round(&pushed)) ? nearest : round(&pushed);
  }
}

LazyTensor roundElementsToTf32(LazyTensor tensor) {
  if (tensor.data) {
    std::vector<double> rounded(tensor.data->size());
    llvm::transform(*tensor.data, rounded.begin(), roundToTf32);
    tensor.data = std::make_shared<const std::vector<double>>(std::move(rounded));
  }
  return tensor;
}

} // namespace

void walkWithLiveness(ProgramOp program, function_ref<void(Operation *)> visit,
                      function_ref<void(Value)> release) {
  DenseMap<Value, Operation *> lastUser;
  for (Operation &op : *program.getBody())
    for (Value operand : op.getOperands())
      lastUser[operand] = &op;
  for (Operation &op : program.getBody()->without_terminator()) {
    visit(&op);
    for (Value operand : op.getOperands())
      if (lastUser.lookup(operand) == &op) {
        release(operand);
        lastUser.erase(operand);
      }
    for (Value result : op.getResults())
      if (result.use_empty())
        release(result);
  }
}

Evaluator::Evaluator(ProgramOp program, const HostCall &call, Arithmetic arithmetic)
    : call(call), arithmetic(arithmetic), precision(program.getPrecision()) {
  for (auto [argument, param] : llvm::zip_equal(program.getBody()->getArguments(), call.params))
    tensors[argument] = LazyTensor::dense(extentsOf(argument), toDoubles(param));
}

Extents Evaluator::extentsOf(ArrayRef<AffineExpr> shape) const {
  Extents extents;
  for (AffineExpr size : shape)
    extents.push_back(std::max<int64_t>(fuse::evaluate(size, {}, call.dims), 0));
  return extents;
}

Extents Evaluator::termExtentsOf(Operation *op) const {
  Extents extents = extentsOf(op->getOperand(0));
  for (Value operand : op->getOperands().drop_front())
    for (auto [axis, size] : llvm::enumerate(extentsOf(operand)))
      if (size != 1)
        extents[axis] = size;
  return extents;
}

SmallVector<LazyTensor> Evaluator::operandsOf(Operation *op) const {
  return llvm::map_to_vector(op->getOperands(), [&](Value operand) { return tensorOf(operand); });
}

void Evaluator::evaluate(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](ReduceOp fold) { reduce(fold); })
      .Case<ConstantOp, IotaOp, RandomOp, MapOp, ViewOp, GatherOp, CheckOp, ScatterOp, ScanOp,
            ContractOp>([&](auto single) {
        LazyTensor result = compute(single);
        tensors[single.getResult()] = std::move(result);
      });
}

LazyTensor Evaluator::compute(ConstantOp op) const {
  const ElementType element = infoOf(elementTypeOf(op.getType())).inRegisters;
  return LazyTensor::uniform(
      extentsOf(op), narrow(cellOfNumber(element, op.getValue().convertToDouble()), element));
}

LazyTensor Evaluator::compute(IotaOp op) const {
  LazyTensor numbers{extentsOf(op), nullptr, IndexForm::of(op.getIndex().getResult(0), call.dims)};
  if (elementTypeOf(op.getType()) != ElementType::I64)
    return numbers;
  auto toCell = [](const double *number) { return cellOfNumber(ElementType::I64, *number); };
  return LazyTensor::dense(numbers.shape, mapElements(numbers.shape, numbers, toCell));
}

LazyTensor Evaluator::compute(RandomOp op) const {
  LazyTensor counters{extentsOf(op), nullptr, IndexForm::of(op.getIndex().getResult(0), call.dims)};
  auto stream = static_cast<int>(op.getStream());
  auto draw = [&](const double *counter) -> double {
    return uniformRandom(call.seed, stream, static_cast<int64_t>(*counter));
  };
  return LazyTensor::dense(counters.shape, mapElements(counters.shape, counters, draw));
}

bool isCast(MapOp op) { return op.getFunction().starts_with("round_"); }

LazyTensor Evaluator::compute(MapOp op) const {
  Extents shape = extentsOf(op);
  if (meetsIntegers(op))
    return LazyTensor::dense(shape, mapElements(shape, operandsOf(op), functionOnCells(op)));
  auto *function = arithmetic != Arithmetic::Float64 && op.getFunction() == "gelu"
                       ? geluInFloat32
                       : op.getScalarFunction().evaluate;
  if (arithmetic == Arithmetic::Unlucky && isCast(op)) {
    std::vector<double> values =
        mapElements(shape, operandsOf(op), [](const double *x) { return *x; });
    roundUnluckily(values, function);
    return LazyTensor::dense(shape, std::move(values));
  }
  ElementType element = elementTypeOf(op.getType());
  auto apply = [&](const double *operands) { return narrow(function(operands), element); };
  return LazyTensor::dense(shape, mapElements(shape, operandsOf(op), apply));
}

LazyTensor Evaluator::applyView(ViewOp op, const LazyTensor &source, double fill) const {
  SmallVector<IndexForm> index;
  for (AffineExpr coordinate : op.getIndex().getResults())
    index.push_back(IndexForm::of(coordinate, call.dims));
  // Divisions multiply as views stack. A reshaped source is cheap to copy; windows are not.
  constexpr int64_t kManyDivisions = 256;
  int64_t divisions = source.offset.countDivisions();
  for (const LazyTensor::Guard &guard : source.guards)
    divisions += guard.index.countDivisions();
  bool isCompact = source.data && countElements(source.shape) <= 2 * std::ssize(*source.data);
  if (divisions > (isCompact ? 0 : kManyDivisions))
    return LazyTensor::dense(source.shape, source.gather()).view(extentsOf(op), index, fill);
  return source.view(extentsOf(op), index, fill);
}

LazyTensor Evaluator::compute(ViewOp op) const {
  // A view without a fill promises to stay inside its source. The NaN exposes a broken promise.
  std::optional<APFloat> fill = op.getFill();
  if (isInteger(op))
    return applyView(op, tensorOf(op.getSource()),
                     cellOfNumber(elementTypeOf(op.getType()), fill ? fill->convertToDouble() : 0));
  return applyView(op, tensorOf(op.getSource()),
                   fill ? narrow(fill->convertToDouble())
                        : std::numeric_limits<double>::quiet_NaN());
}

void Evaluator::forEachStep(ScanOp op, function_ref<void(int64_t, int64_t)> visit) const {
  const Extents shape = extentsOf(op.getResult());
  const int64_t count = countElements(shape), stride = rowMajorStrides(shape)[op.getAxis()];
  for (int64_t step = 0; step < count; ++step) {
    const int64_t at = op.getReversed() ? count - 1 - step : step;
    visit(at, step / stride % shape[op.getAxis()] == 0 ? -1
              : op.getReversed()                       ? at + stride
                                                       : at - stride);
  }
}

LazyTensor Evaluator::compute(ScanOp op) const {
  std::vector<double> cells = tensorOf(op.getTerms()).gather();
  const std::vector<double> weights =
      op.getWeights() ? tensorOf(op.getWeights()).gather() : std::vector<double>();
  const StringRef monoid = op.getMonoid();
  const ElementType type = elementTypeOf(op.getType());
  forEachStep(op, [&](int64_t at, int64_t before) {
    if (before < 0)
      return;
    double &cell = cells[at];
    const double earlier = cells[before];
    auto ratio = [](double low, double high) { return low == high ? 1 : std::exp(low - high); };
    // A kernel's sums are about as exact as a tree's, but each factor is rounded anew.
    if (isInteger(type)) {
      const int64_t pair[] = {integerIn(type, earlier), integerIn(type, cell)};
      cell = cellOfInteger(
          type, wrapTo(type, findIntegerFunction(findMonoid(monoid)->join)->evaluate(pair)));
    } else if (monoid == "sum") {
      cell += earlier;
    } else if (monoid == "product") {
      cell = narrow(cell * earlier);
    } else if (monoid == "linear") {
      cell += weights[at] == 0 ? 0 : earlier * weights[at];
    } else if (monoid == "decayed") {
      cell += earlier * ratio(weights[before], weights[at]);
    } else {
      cell = std::isnan(cell) || cell > earlier ? cell + std::log1p(ratio(earlier, cell))
                                                : earlier + std::log1p(ratio(cell, earlier));
    }
  });
  for (double &cell : cells)
    cell = narrow(cell, type);
  return LazyTensor::dense(extentsOf(op.getResult()), std::move(cells));
}

LazyTensor Evaluator::liveTermsOf(ContractOp op) const {
  LazyTensor live = LazyTensor::uniform(termExtentsOf(op), 1);
  if (std::optional<IntegerSet> set = op.getLive())
    for (auto [constraint, isEquality] : llvm::zip(set->getConstraints(), set->getEqFlags()))
      live.guards.push_back({IndexForm::of(constraint, call.dims), isEquality ? 1 : INT64_MAX, 0});
  return live;
}

LazyTensor Evaluator::compute(ContractOp op) const {
  SmallVector<LazyTensor> operands = operandsOf(op);
  const bool inFloat32 = arithmetic != Arithmetic::Float64 && !isWide(op);
  if (inFloat32 && precision == Precision::TF32 && !op->hasAttr(kKeepsFloat32))
    for (LazyTensor &operand : operands)
      operand = roundElementsToTf32(std::move(operand));
  operands.push_back(liveTermsOf(op));

  Extents shape = extentsOf(op);
  ElementType element = elementTypeOf(op.getType());
  std::vector<double> values(countElements(shape));
  auto sumIn = [&](auto zero) {
    sweep(termExtentsOf(op), op.getAxes(), operands, [&](const Strip &strip) {
      SmallVector<decltype(zero), Strip::kLength> sums(strip.outputs, zero);
      strip.forEachRow([&](ArrayRef<Row> rows, int64_t length) {
        addProducts(rows, length, strip.step, sums.data());
      });
      for (int64_t i = 0; i < strip.outputs; ++i)
        values[strip.position(i)] = narrow(sums[i], element);
    });
  };
  if (inFloat32)
    sumIn(0.F);
  else
    sumIn(0.0);
  return LazyTensor::dense(shape, std::move(values));
}

void Evaluator::reduce(ReduceOp op) {
  if (fuse::isInteger(op.getResult(0))) {
    LazyTensor result = reduceIntegers(op);
    tensors[op.getResult(0)] = std::move(result);
    return;
  }
  const Monoid &monoid = op.getMonoidInfo();
  assert(monoid.components.size() <= Cascade::kMaxComponents);
  Extents shape = extentsOf(op.getResult(0));
  SmallVector<std::vector<double>, 3> components(monoid.components.size());
  for (std::vector<double> &component : components)
    component.resize(countElements(shape));

  const bool inFloat32 = arithmetic != Arithmetic::Float64 && !isWide(op.getResult(0));
  sweep(termExtentsOf(op), op.getAxes(), operandsOf(op), [&](const Strip &strip) {
    std::vector<Cascade> folds(strip.outputs, Cascade(monoid, inFloat32));
    strip.forEachRow([&](ArrayRef<Row> rows, int64_t length) {
      for (int64_t i = 0; i < length; ++i) {
        if (rows.size() == 1) {
          folds[i * strip.step].addElement(rows[0][i]);
          continue;
        }
        Cascade::State state{};
        for (auto [component, row] : llvm::zip(state, rows))
          component = row[i];
        folds[i * strip.step].addState(state);
      }
    });
    for (int64_t i = 0; i < strip.outputs; ++i) {
      Cascade::State state = folds[i].finish();
      for (auto [component, value] : llvm::zip(components, state))
        component[strip.position(i)] = value;
    }
  });
  for (auto [result, component] : llvm::zip_equal(op.getStates(), components))
    tensors[result] = LazyTensor::dense(shape, std::move(component));
}

} // namespace fusec
