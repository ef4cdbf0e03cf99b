// Reads off the IR what a made-up parameter must be like.

#include "Driver/CompilationState.h"

#include "Fuse/Elements.h"
#include "Fuse/IndexExpr.h"

using namespace mlir;

namespace fusec {

static bool isWholeConstant(Value value) {
  auto constant = fuse::skipViews(value).getDefiningOp<fuse::ConstantOp>();
  return constant && constant.getValue().isInteger();
}

/// Whether the map gives NaN for a negative first operand.
static bool needsPositive(fuse::MapOp map) {
  if (map.getFunction() == "pow")
    return !isWholeConstant(map.getInputs()[1]);
  return llvm::is_contained({"sqrt", "rsqrt", "log", "log2", "log10", "log1p"}, map.getFunction());
}

/// Whether the op's result may be negative, but is not if its operands are positive.
static bool passesSignOn(Operation *op) {
  if (auto reduce = dyn_cast<fuse::ReduceOp>(op))
    return reduce.getStates().size() == 1;
  if (auto map = dyn_cast<fuse::MapOp>(op))
    if (!llvm::is_contained(
            {"add", "mul", "div", "reciprocal", "minimum", "round_f16", "round_bf16"},
            map.getFunction()))
      return false;
  bool isSquare = op->getNumOperands() == 2 && op->getOperand(0) == op->getOperand(1);
  return !isSquare;
}

/// The values that are a variance, or a blend of one with something else.
static DenseSet<Value> findVariances(Block &body) {
  DenseSet<Value> variances;
  auto isVariance = [&](Value value) { return variances.contains(value); };
  for (Operation &op : body.without_terminator()) {
    auto reduce = dyn_cast<fuse::ReduceOp>(op);
    auto map = dyn_cast<fuse::MapOp>(op);
    if (reduce && reduce.getMonoid() == "moments")
      variances.insert(reduce.getStates().back());
    else if ((passesSignOn(&op) || (map && map.getFunction() == "where")) &&
             llvm::any_of(op.getOperands(), isVariance))
      variances.insert(op.getResult(0));
  }
  return variances;
}

static int64_t countTerms(fuse::ContractOp contract, ArrayRef<int64_t> dims) {
  auto constants = llvm::map_to_vector(
      dims, [&](int64_t size) { return getAffineConstantExpr(size, contract.getContext()); });
  SmallVector<AffineExpr> shape = contract.getTermShape();
  int64_t terms = 1;
  for (int64_t axis : contract.getAxes())
    if (auto size = dyn_cast<AffineConstantExpr>(shape[axis].replaceSymbols(constants)))
      if (llvm::MulOverflow(terms, size.getValue(), terms))
        return INT64_MAX;
  return terms;
}

static int64_t sizeCheckedBy(fuse::CheckOp check, ArrayRef<int64_t> dims) {
  if (auto open = check.getSize().getDefiningOp<fuse::IotaOp>())
    return fuse::evaluate(open.getIndex().getResult(0), {}, dims);
  return static_cast<int64_t>(
      check.getSize().getDefiningOp<fuse::ConstantOp>().getValue().convertToDouble());
}

/// For the integers from which an index is computed, the size of the shortest axis that it indexes.
static DenseMap<Value, int64_t> findIndices(Block &body, ArrayRef<int64_t> dims) {
  DenseMap<Value, int64_t> sizes;
  auto limit = [&](Value value, int64_t size) {
    if (fuse::isInteger(value) && !fuse::typeOf(value).getElementType().isInteger(1)) {
      int64_t &known = sizes.try_emplace(value, size).first->second;
      known = std::min(known, size);
    }
  };
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    const auto found = sizes.find(op.getResult(0));
    if (auto check = dyn_cast<fuse::CheckOp>(op)) {
      limit(check.getIndices(), sizeCheckedBy(check, dims));
    } else if (found != sizes.end()) {
      const int64_t size = found->second;
      for (Value operand : op.getOperands().take_front(isa<fuse::GatherOp>(op) ? 1 : 3))
        limit(operand, size);
    }
  }
  return sizes;
}

std::vector<InputHint> Compilation::inputHints(ArrayRef<int64_t> dims) const {
  Block *body = state->program.getBody();
  std::vector<InputHint> hints(body->getNumArguments());
  auto hintOf = [&](Value value) {
    auto param = dyn_cast<BlockArgument>(fuse::skipViews(value));
    return param ? &hints[param.getArgNumber()] : nullptr;
  };

  DenseSet<Value> positive;
  for (Operation &op : llvm::reverse(*body)) {
    if (op.getNumResults() == 1 && positive.contains(op.getResult(0)) && passesSignOn(&op))
      positive.insert_range(op.getOperands());
    if (auto map = dyn_cast<fuse::MapOp>(op)) {
      if (needsPositive(map))
        positive.insert(map.getInputs()[0]);
      // A divisor near zero would make a few huge elements outweigh all the others.
      if (InputHint *divisor = map.getFunction() == "div" ? hintOf(map.getInputs()[1]) : nullptr)
        divisor->positive = true;
      if (fuse::isInteger(map) &&
          llvm::is_contained({"floor_divide", "trunc_divide", "remainder", "fmod"},
                             map.getFunction()))
        positive.insert(fuse::skipViews(map.getInputs()[1]));
    }
    if (auto contract = dyn_cast<fuse::ContractOp>(op)) {
      // Weights come after the data that they apply to, in a parameter list as in a call.
      if (InputHint *weight = std::max(hintOf(contract.getLhs()), hintOf(contract.getRhs()),
                                       std::less<InputHint *>()))
        weight->fanIn = std::max(weight->fanIn, countTerms(contract, dims));
    }
  }
  for (auto [value, size] : findIndices(*body, dims))
    if (auto param = dyn_cast<BlockArgument>(value))
      hints[param.getArgNumber()].indexes = size;
  // A running variance feeds no root while it is being trained.
  const DenseSet<Value> variances = findVariances(*body);
  size_t output = signature().results.size();
  for (auto [param, hint] : llvm::zip_equal(signature().params, hints))
    if (param.mut)
      hint.positive |= variances.contains(body->back().getOperand(output++));
  for (BlockArgument param : body->getArguments())
    hints[param.getArgNumber()].positive |= positive.contains(param);
  return hints;
}

} // namespace fusec
