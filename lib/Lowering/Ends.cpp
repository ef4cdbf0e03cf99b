#include "Lowering/Ends.h"

using namespace mlir;

namespace fusec::lowering {

Ends::Ends(Evaluator &evaluator, const Chain &chain, const ChainMasks &masks,
           const MaskTables &tables, AffineExpr row, int64_t rows, AffineExpr place, int64_t places)
    : evaluator(evaluator), thread(evaluator.thread), chain(chain), masks(masks), tables(tables),
      row{row, row + (rows - 1)}, place{place, place + (places - 1)} {}

Value Ends::mayHold(ChainMasks::Case one) {
  Value end = of(*one.condition)[one.value ? 1 : 0];
  if (isWild)
    end = apply("where", {isWild, thread.integer(one.value ? 1 : 0), end});
  return arith::CmpIOp::create(thread.builder, thread.named(),
                               one.value ? arith::CmpIPredicate::ne : arith::CmpIPredicate::eq, end,
                               thread.integer(0));
}

Value Ends::apply(StringRef function, ValueRange operands) {
  return evaluator.apply(*findScalarFunction(function), operands);
}

Ends::Pair Ends::of(const Node &node) {
  if (!known.contains(&node) && tables.contains(&node))
    known[&node] = tables.at(&node).read(thread);
  if (!known.contains(&node)) {
    Pair ends = compute(node);
    for (Value &end : ends)
      end = thread.convert(end, typeOf(node));
    known[&node] = ends;
  }
  return known[&node];
}

Ends::Pair Ends::ofPositions(const Node &iota) {
  const AffineExpr index = iota.bounds.front().index;
  const fuse::LinearForm form = fuse::LinearForm::of(index);
  auto endOf = [&](bool isGreatest) {
    Placement corner = evaluator.placement;
    for (auto [axis, ends] : {std::pair(chain.row, row), {chain.stream, place}})
      corner[axis] = ends[(form.weightOf(thread.variables[axis]) > 0) == isGreatest ? 1 : 0];
    return thread.index(thread.variables.place(index, corner));
  };
  return {endOf(false), endOf(true)};
}

Ends::Pair Ends::compute(const Node &node) {
  if (!masks.hasEnds(node))
    return {thread.integer(0), thread.integer(1)};
  if (masks.isUniform(node)) {
    evaluator.prepare(node, {});
    const Value value = evaluator.element({&node});
    if (ChainMasks::mayBeWild(node)) {
      auto limit = [&](double sign) {
        return thread.real(sign * ChainMasks::kTameSize, value.getType());
      };
      const Value isFar =
          apply("logical_or", {apply("lt", {value, limit(-1)}), apply("gt", {value, limit(1)})});
      isWild = isWild ? apply("logical_or", {isWild, isFar}) : isFar;
    }
    return {value, value};
  }
  if (node.kind == Node::Kind::Iota)
    return ofPositions(node);
  const StringRef function = functionOf(node);
  SmallVector<Pair, 3> operands;
  for (Ref operand : node.operands) {
    Pair &ends = operands.emplace_back(of(*operand.node));
    if (function != "where" || operands.size() > 1)
      for (Value &end : ends)
        end = thread.convert(end, fuse::computingTypeOf(cast<fuse::MapOp>(node.op())));
  }
  const auto [low, high] = operands.front();
  if (function == "abs") {
    const Value nearest = apply("maximum", {low, apply("neg", high)});
    return {apply("maximum", {nearest, thread.real(0, low.getType())}),
            apply("maximum", {high, apply("neg", low)})};
  }
  if (function == "eq" || function == "ne") {
    const auto [otherLow, otherHigh] = operands.back();
    const Value all =
        apply("logical_and", {apply("le", {high, otherLow}), apply("le", {otherHigh, low})});
    const Value some =
        apply("logical_and", {apply("le", {low, otherHigh}), apply("le", {otherLow, high})});
    return function == "eq" ? Pair{all, some}
                            : Pair{apply("logical_not", some), apply("logical_not", all)};
  }
  if (function == "where") {
    auto endOf = [&](size_t end) {
      return apply(end == 0 ? "minimum" : "maximum",
                   {apply("where", {low, operands[1][end], operands[2][end]}),
                    apply("where", {high, operands[1][end], operands[2][end]})});
    };
    return {endOf(0), endOf(1)};
  }
  auto endOf = [&](bool isGreatest) {
    SmallVector<Value, 2> chosen;
    for (auto [ends, trend] : llvm::zip_equal(operands, trendsOf(node)))
      chosen.push_back(ends[(trend == Trend::Rising) == isGreatest ? 1 : 0]);
    return apply(function, chosen);
  };
  return {endOf(false), endOf(true)};
}

} // namespace fusec::lowering
