#include "Loops/ChainMasks.h"

#include "Fuse/Elements.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace fusec {

using Kind = Node::Kind;

static Type elementOf(const Node &node) { return fuse::typeOf(node.value).getElementType(); }

SmallVector<Trend, 2> trendsOf(const Node &map) {
  using Trends = SmallVector<Trend, 2>;
  constexpr Trend kUp = Trend::Rising, kDown = Trend::Falling;
  const bool onTruths =
      llvm::all_of(map.operands, [](Ref ref) { return elementOf(*ref.node).isInteger(1); });
  auto isPositive = [&](unsigned operand) {
    return operand < map.operands.size() && constantOf(*map.operands[operand].node) > 0.0;
  };
  auto where = [](bool holds, const Trends &trends) { return holds ? trends : Trends(); };
  return llvm::StringSwitch<Trends>(functionOf(map))
      .Cases({"add", "add_apart", "minimum", "maximum"}, {kUp, kUp})
      .Cases({"sub", "sub_apart", "gt", "ge"}, {kUp, kDown})
      .Cases({"lt", "le"}, {kDown, kUp})
      .Case("neg", {kDown})
      .Case("cast", where(onTruths || !elementOf(map).isInteger(1), {kUp}))
      .Case("mul", where(isPositive(0) || isPositive(1), {kUp, kUp}))
      .Cases({"floor_divide", "trunc_divide"}, where(isPositive(1), {kUp, kUp}))
      .Cases({"logical_and", "logical_or", "bitwise_and", "bitwise_or"},
             where(onTruths, {kUp, kUp}))
      .Case("logical_not", where(onTruths, {kDown}))
      .Default({});
}

static bool isTruth(const Node &node) { return elementOf(node).isInteger(1); }

ChainMasks::ChainMasks(const LoopGraph &graph, const Chain &chain) : chain(chain) {
  // A shorter stream has too few steps to skip, and a table of added numbers seldom skips any.
  constexpr double kMinTabledPlaces = 384, kMinUsesOfNumbers = 4;
  findDead();
  if (graph.points(setOf(chain.stream)) >= kMinTabledPlaces) {
    findTables();
    tabled.remove_if([&](const Node *node) {
      return !isTruth(*node) && kMinUsesOfNumbers * graph.points(node->axes) >
                                    graph.points(chain.inner.front().product->axes);
    });
  }
  if (!tabled.empty()) {
    findDead();
    DenseSet<const Node *> deciding;
    for (Case one : dead)
      LoopGraph::walk(*one.condition, [&](const Node &node) { deciding.insert(&node); });
    if (tabled.remove_if([&](const Node *node) { return !deciding.contains(node); }))
      findDead();
  }
  findAlwaysNeeded();
}

void ChainMasks::findTables() {
  // What needs no product, and whether it reads memory along the stream.
  DenseMap<const Node *, bool> given;
  for (const Node *node : chain.inside)
    if (!node->folds() && node->kind != Kind::Random &&
        llvm::all_of(node->operands, [&](Ref ref) { return given.contains(ref.node); }))
      given[node] = llvm::any_of(node->operands, [&](Ref ref) { return given.lookup(ref.node); }) ||
                    ((node->kind == Kind::Load || node->kind == Kind::Gather) &&
                     node->axes.test(chain.stream));
  for (const Node *user : llvm::reverse(chain.inside))
    for (Ref operand : user->operands) {
      const Node *node = operand.node;
      if (user->folds() || !given.lookup(node) || bounded.contains(node))
        continue;
      if (isTruth(*node) ? !given.contains(user) || !isTruth(*user) || bounded.contains(user)
                         : !given.contains(user) && elementOf(*node).isFloat())
        tabled.insert(node);
    }
  // Numbers that a tabled condition chooses between need no table of their own.
  tabled.remove_if([&](const Node *node) {
    return functionOf(*node) == "where" && !isTruth(*node) &&
           tabled.contains(node->operands.front().node);
  });
}

void ChainMasks::findAlwaysNeeded() {
  alwaysNeeded.insert_range(chain.made);
  for (const Node *node : llvm::reverse(chain.inside))
    if (alwaysNeeded.contains(node))
      for (Ref operand : ArrayRef(node->operands).drop_front(maskOf(*node) ? 1 : 0))
        alwaysNeeded.insert(operand.node);
}

void ChainMasks::findDead() {
  bounded.clear();
  dead.clear();
  needsOneStep = false;
  for (const Node *node : chain.inside) {
    // Integers that wrap around keep no order, and nor do sums and products of infinities.
    const double size = sizeOf(*node);
    const StringRef function = functionOf(*node);
    const bool keepsOrder = llvm::is_contained({"where", "minimum", "maximum", "cast"}, function) ||
                            (node->kind == Kind::Constant && !std::isnan(size));
    if (findsEnds(*node) && (keepsOrder || size < 0x1p63))
      bounded[node] = size;
  }
  // The conditions that something other than a larger condition takes.
  SetVector<const Node *> conditions;
  for (const Node *node : chain.inside)
    for (Ref operand : node->operands)
      if (bounded.contains(operand.node) && elementOf(*operand.node).isInteger(1) &&
          operand.node->axes.test(chain.stream) &&
          !(bounded.contains(node) && elementOf(*node).isInteger(1)))
        conditions.insert(operand.node);
  conditions.insert_range(
      llvm::make_filter_range(tabled, [](const Node *node) { return !isTruth(*node); }));
  for (const Node *condition : conditions)
    for (bool value : {false, true})
      if ((isTruth(*condition) || !value) && absorbsAll({condition, value}, true)) {
        dead.push_back({condition, value});
        needsOneStep |= chain.column && !chain.top && !absorbsAll({condition, value}, false);
      }
}

bool ChainMasks::isUniform(const Node &node) const {
  return !node.axes.test(chain.row) && !node.axes.test(chain.stream);
}

bool ChainMasks::mayBeWild(const Node &node) {
  if (node.kind == Kind::Map && functionOf(node) == "cast" &&
      fuse::isInteger(node.operands.front().node->value))
    return mayBeWild(*node.operands.front().node);
  return node.kind != Kind::Constant && node.kind != Kind::Iota && elementOf(node).isInteger(64);
}

double ChainMasks::sizeOf(const Node &node) const {
  if (elementOf(node).isInteger(1))
    return 1;
  if (node.kind == Kind::Constant)
    return std::abs(node.fill);
  double size = 0;
  if (node.kind == Kind::Iota) {
    const auto form = fuse::LinearForm::of(node.bounds.front().index);
    for (const auto &term : form.terms)
      size += std::abs(static_cast<double>(term.weight)) * kTameSize;
    return size + std::abs(static_cast<double>(form.constant));
  }
  if (isUniform(node))
    return kTameSize;
  const bool multiplies = functionOf(node) == "mul";
  size = multiplies ? 1 : 0;
  for (Ref operand : node.operands)
    size = multiplies ? size * bounded.lookup(operand.node) : size + bounded.lookup(operand.node);
  return size;
}

bool ChainMasks::findsEnds(const Node &node) const {
  if (tabled.contains(&node))
    return isTruth(node);
  // A real number from memory may be NaN, which has no place in an order.
  if (isUniform(node))
    return node.kind == Kind::Constant || node.kind == Kind::Iota || fuse::isInteger(node.value);
  // Narrower integers wrap around.
  const Type type = elementOf(node);
  if (type.isInteger() && !type.isInteger(64) && !type.isInteger(1))
    return false;
  if (node.kind == Kind::Iota)
    return llvm::all_of(fuse::LinearForm::of(node.bounds.front().index).terms, [&](auto term) {
      return isa<AffineDimExpr>(term.atom) ||
             (!term.atom.isFunctionOfDim(chain.row) && !term.atom.isFunctionOfDim(chain.stream));
    });
  auto isBounded = [&](Ref operand) { return bounded.contains(operand.node); };
  const StringRef function = functionOf(node);
  // A condition that is only partly known may still decide.
  if (type.isInteger(1) && (function.ends_with("_and") || function.ends_with("_or")))
    return !trendsOf(node).empty() && llvm::any_of(node.operands, isBounded);
  return node.kind == Kind::Map && llvm::all_of(node.operands, isBounded) &&
         (!trendsOf(node).empty() || function == "abs" || function == "eq" || function == "ne" ||
          (function == "where" && elementOf(*node.operands.front().node).isInteger(1)));
}

std::optional<ChainMasks::Mask> ChainMasks::maskOf(const Node &node) const {
  if (functionOf(node) != "where" || !node.axes.test(chain.stream) ||
      !fuse::registerTypeOf(node.value).isF32())
    return std::nullopt;
  const Node *condition = node.operands.front().node;
  if (!bounded.contains(condition) || !elementOf(*condition).isInteger(1))
    return std::nullopt;
  // Of two constants, the one that is not 0 is what a mask adds.
  const bool removesIfTrue = constantOf(*node.operands[1].node) &&
                             (constantOf(*node.operands[2].node)
                                  ? node.operands[1].node->fill < node.operands[2].node->fill
                                  : true);
  const std::optional<double> fill = constantOf(*node.operands[removesIfTrue ? 1 : 2].node);
  if (!fill)
    return std::nullopt;
  return Mask{{condition, removesIfTrue}, *fill, node.operands[removesIfTrue ? 2 : 1]};
}

/// The value of a map, where only some of its operands may be known.
static std::optional<double> propagate(const Node &map, ArrayRef<std::optional<double>> operands) {
  const StringRef function = functionOf(map);
  if (function == "where")
    return operands[0]                  ? operands[*operands[0] != 0 ? 1 : 2]
           : operands[1] == operands[2] ? operands[1]
                                        : std::nullopt;
  const ScalarFunction &scalar = cast<fuse::MapOp>(map.op()).getScalarFunction();
  if (!llvm::is_contained(operands, std::nullopt)) {
    const auto known = llvm::map_to_vector(operands, [](auto one) { return one.value_or(0); });
    return scalar.evaluate(known.data());
  }
  if ((function == "mul" && llvm::is_contained(operands, 0.0)) ||
      ((function == "div" || function == "quotient") && operands[0] == 0.0))
    return 0;
  if ((function.starts_with("add") && llvm::is_contained(operands, -HUGE_VAL)) ||
      (function.starts_with("sub") && operands[0] == -HUGE_VAL))
    return -HUGE_VAL;
  return std::nullopt;
}

bool ChainMasks::absorbsAll(Case assumed, bool trustsRows) const {
  DenseMap<const Node *, std::optional<double>> known;
  for (const Node *node : chain.inside) {
    const auto operands =
        llvm::map_to_vector(node->operands, [&](Ref ref) { return known.lookup(ref.node); });
    const bool readsRow = llvm::any_of(node->operands, [&](Ref ref) {
      return !ref.node->axes.test(chain.stream) && !known.lookup(ref.node);
    });
    if (node == assumed.condition)
      known[node] = !isTruth(*node) ? -HUGE_VAL : assumed.value ? 1 : 0;
    else if (readsRow && !trustsRows && functionOf(*node) != "where")
      known[node] = std::nullopt;
    else if (node->kind == Kind::Map &&
             (!fuse::isInteger(node->value) || functionOf(*node).starts_with("logical_")))
      known[node] = propagate(*node, operands);
    else
      known[node] = constantOf(*node);
  }
  return !chain.storesTerms() &&
         (!chain.top || known.lookup(chain.top->operands.front().node) == -HUGE_VAL) &&
         llvm::all_of(chain.outer,
                      [&](const Chain::Outer &one) { return known.lookup(one.terms.node) == 0.0; });
}

} // namespace fusec
