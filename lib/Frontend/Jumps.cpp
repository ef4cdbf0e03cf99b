#include "Frontend/Jumps.h"

#include "Fuse/Elements.h"
#include "Scalar/Edges.h"
#include "Scalar/Rounding.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::frontend {
namespace {

bool isNarrow(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

StringRef roundingTo(DType dtype) { return dtype == DType::F16 ? "round_f16" : "round_bf16"; }

double roundTo(DType dtype, double number) {
  // PyTorch converts a number by way of float32.
  return dtype == DType::F16 ? roundToF16(roundToF32(number)) : roundToBF16(roundToF32(number));
}

bool selects(Operation *op) {
  return isa<ViewOp, GatherOp>(op) ||
         (isa<ReduceOp>(op) && llvm::all_of(op->getResults(), isExtremum));
}

/// The values that reach, through maps, views and extremes, an operand for which `isSharp` holds.
DenseSet<Value> findSources(Block &body, function_ref<bool(MapOp, unsigned)> isSharp) {
  DenseSet<Value> found;
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    auto map = dyn_cast<MapOp>(op);
    const bool passesOn = (map || selects(&op)) && found.contains(op.getResult(0));
    for (OpOperand &operand : op.getOpOperands())
      if (passesOn || (map && isSharp(map, operand.getOperandNumber())))
        found.insert(operand.get());
  }
  return found;
}

/// Whether the map adds or subtracts, other than the maximum of a softmax.
bool mayCancel(MapOp map, unsigned /*operand*/) {
  if (!map.getScalarFunction().addsTwo())
    return false;
  auto top = map.getOperand(1).getDefiningOp<ReduceOp>();
  return !top || top.getMonoid() != "logsumexp";
}

/// Tracks, in program order, the values that need no rounding to some 16-bit type.
class Exactness {
public:
  explicit Exactness(DType dtype) : dtype(dtype) {}

  bool holds(Value value) const {
    const Type element = typeOf(value).getElementType();
    if (isa<BlockArgument>(value))
      return dtype == DType::F16 ? element.isF16() : element.isBF16();
    return exact.contains(value);
  }

  void visit(Operation *op) {
    if (keeps(op))
      exact.insert(op->getResult(0));
  }

private:
  bool fits(const APFloat &number) const {
    return number.isNaN() || roundTo(dtype, number.convertToDouble()) == number.convertToDouble();
  }

  bool keeps(Operation *op) const {
    auto allHold = [&](ValueRange values) {
      return llvm::all_of(values, [&](Value value) { return holds(value); });
    };
    if (auto constant = dyn_cast<ConstantOp>(op))
      return fits(constant.getValue());
    if (auto view = dyn_cast<ViewOp>(op))
      if (std::optional<APFloat> fill = view.getFill(); fill && !fits(*fill))
        return false;
    auto map = dyn_cast<MapOp>(op);
    if (!map)
      return selects(op) && holds(op->getOperand(0));
    if (map.getFunction() == "where")
      return allHold(map.getInputs().drop_front());
    return map.getFunction() == roundingTo(dtype) ||
           (llvm::is_contained({"neg", "abs", "sign", "copysign", "maximum", "minimum", "relu",
                                "relu6", "hardtanh", "floor", "ceil", "trunc", "round"},
                               map.getFunction()) &&
            allHold(map.getInputs()));
  }

  DType dtype;
  DenseSet<Value> exact;
};

/// All users see the rounded value, so that `y - floor(y)` is never negative.
void roundResults(Block &body, DType dtype, function_ref<bool(Value)> isWanted) {
  Exactness exactness(dtype);
  OpBuilder builder(body.getTerminator());
  for (Operation &op : body.without_terminator()) {
    exactness.visit(&op);
    for (Value value : op.getResults()) {
      if (!isWanted(value) || exactness.holds(value))
        continue;
      builder.setInsertionPointAfter(&op);
      auto rounded = MapOp::create(builder, op.getLoc(), value.getType(), roundingTo(dtype), value);
      value.replaceAllUsesExcept(rounded, rounded);
    }
  }
}

/// A kernel holds every number in float32, but folding and the interpreter would compare doubles.
void roundComparedNumbers(Block &body) {
  const DenseSet<Value> compared = findSources(body, [](MapOp map, unsigned) {
    return llvm::is_contained({"lt", "le", "gt", "ge", "eq", "ne", "cast", "order"},
                              map.getFunction());
  });
  auto rounded = [](const APFloat &number) {
    return APFloat(roundToF32(number.convertToDouble()));
  };
  for (Value value : compared) {
    if (fuse::isInteger(value))
      continue;
    if (auto constant = value.getDefiningOp<ConstantOp>())
      constant.setValue(rounded(constant.getValue()));
    if (auto view = value.getDefiningOp<ViewOp>())
      if (std::optional<APFloat> fill = view.getFill())
        view.setFill(rounded(*fill));
  }
}

/// Whether the CUDA compiler could fuse the last step of `value` into a sum.
bool isProduct(Value value) {
  auto map = skipViews(value).getDefiningOp<MapOp>();
  while (map && llvm::is_contained({"neg", "recompute"}, map.getFunction()))
    map = skipViews(map.getOperand(0)).getDefiningOp<MapOp>();
  return map && llvm::is_contained({"mul", "square", "div"}, map.getFunction());
}

} // namespace

SmallVector<Object, 3> convertForJump(Graph &graph, const ScalarFunction &function,
                                      ArrayRef<Object> operands) {
  SmallVector<Object, 3> converted(operands);
  const DType dtype = promote(operands);
  if (!function.jumps || function.name.starts_with("logical_") || !isNarrow(dtype))
    return converted;
  for (Object &operand : converted) {
    const bool hasAxes = operand.is<Tensor>() && operand.tensor().rank() > 0;
    // PyTorch keeps this one divisor in float32.
    if (function.name == "floor_divide" && &operand == &converted.back() && !hasAxes)
      continue;
    if (operand.isNumber())
      operand = roundTo(dtype, operand.number());
    else if (!operand.is<Tensor>() || operand.tensor().dtype != dtype)
      operand = graph.map(roundingTo(dtype), operand, dtype);
  }
  return converted;
}

void roundBeforeJumps(Block &body, const DenseMap<Value, DType> &dtypes) {
  const DenseSet<Value> beforeJumps = findSources(body, [](MapOp map, unsigned operand) {
    return map.getScalarFunction().jumps || (map.getFunction() == "where" && operand == 0);
  });
  const DenseSet<Value> beforeEdges = findSources(
      body, [](MapOp map, unsigned operand) { return hasEdge(map.getScalarFunction(), operand); });
  const DenseSet<Value> beforeSums = findSources(body, mayCancel);
  roundComparedNumbers(body);
  for (DType dtype : {DType::F16, DType::BF16})
    roundResults(body, dtype, [&](Value value) {
      return beforeJumps.contains(value) && dtypes.lookup(value) == dtype;
    });
  for (MapOp map : body.getOps<MapOp>()) {
    // Near 1, tanh flattens a product's error but not that of its own coarse form.
    const bool showsCoarseError = map.getFunction() == "tanh" &&
                                  map.getType().getElementType().isF32() &&
                                  (beforeSums.contains(map) || beforeEdges.contains(map));
    // Two kernels may compute what a jump sees, and only one of them beside a product.
    if (showsCoarseError ||
        (beforeJumps.contains(map) && !map.getScalarFunction().deviceCoarse.empty()))
      map.setFunction((map.getFunction() + "_fine").str());
    const bool subtracts = map.getFunction() == "sub";
    if ((subtracts || map.getFunction() == "add") && !fuse::isInteger(map) &&
        (beforeJumps.contains(map) || (subtracts && beforeEdges.contains(map))) &&
        llvm::any_of(map.getInputs(), isProduct))
      map.setFunction(subtracts ? "sub_apart" : "add_apart");
  }
}

} // namespace fusec::frontend
