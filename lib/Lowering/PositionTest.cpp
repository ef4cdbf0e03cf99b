#include "Lowering/PositionTest.h"

#include "Loops/Chain.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace fusec::lowering {

using arith::CmpIPredicate;

/// The node as an expression of axes; null if it is none.
static AffineExpr sumOf(const Node &node) {
  if (!fuse::typeOf(node.value).getElementType().isInteger(64))
    return {};
  if (node.kind == Node::Kind::Iota)
    return node.bounds.front().index;
  if (node.kind == Node::Kind::Constant && std::abs(node.fill) <= INT32_MAX)
    return getAffineConstantExpr(static_cast<int64_t>(node.fill), node.value.getContext());
  const StringRef function = functionOf(node);
  if (function != "add" && function != "sub")
    return {};
  const AffineExpr left = sumOf(*node.operands[0].node), right = sumOf(*node.operands[1].node);
  if (!left || !right)
    return {};
  return function == "add" ? left + right : left - right;
}

/// How `node` compares two such expressions, if it does.
static std::optional<CmpIPredicate> predicateOf(const Node &node) {
  const auto predicate = llvm::StringSwitch<std::optional<CmpIPredicate>>(functionOf(node))
                             .Case("lt", CmpIPredicate::slt)
                             .Case("le", CmpIPredicate::sle)
                             .Case("gt", CmpIPredicate::sgt)
                             .Case("ge", CmpIPredicate::sge)
                             .Default(std::nullopt);
  return predicate && sumOf(*node.operands[0].node) && sumOf(*node.operands[1].node) ? predicate
                                                                                     : std::nullopt;
}

static bool joinsTruths(const Node &node) {
  const StringRef function = functionOf(node);
  return (function.ends_with("_and") || function.ends_with("_or")) &&
         llvm::all_of(node.operands, [](Ref ref) {
           return fuse::typeOf(ref.node->value).getElementType().isInteger(1);
         });
}

PositionTest::PositionTest(Evaluator &evaluator, const Node &condition, ArrayRef<unsigned> nest)
    : evaluator(evaluator), thread(evaluator.thread), condition(condition) {
  prepare(condition, nest);
}

void PositionTest::prepare(const Node &node, ArrayRef<unsigned> nest) {
  if (joinsTruths(node))
    for (Ref operand : node.operands)
      prepare(*operand.node, nest);
  else if (!predicateOf(node))
    evaluator.prepare(node, nest);
}

Value PositionTest::test(const Node &node) const {
  if (joinsTruths(node)) {
    const Value left = test(*node.operands[0].node), right = test(*node.operands[1].node);
    if (functionOf(node).ends_with("_and"))
      return arith::AndIOp::create(thread.builder, thread.named(), left, right);
    return arith::OrIOp::create(thread.builder, thread.named(), left, right);
  }
  const std::optional<CmpIPredicate> predicate = predicateOf(node);
  if (!predicate)
    return arith::CmpIOp::create(thread.builder, thread.named(), CmpIPredicate::ne,
                                 evaluator.element({&node}), thread.integer(0));
  const Variables &variables = thread.variables;
  const AffineExpr gap = variables.place(
      sumOf(*node.operands[0].node) - sumOf(*node.operands[1].node), evaluator.placement);
  const auto unrolled = variables.select(setOf(gap), {fuse::Level::Register});
  const AffineExpr shared =
      variables.simplify(gap.replace(variables.spell(unrolled, variables.constant(0))));
  return thread.compare(*predicate, variables.simplify(gap - shared), -shared);
}

} // namespace fusec::lowering
