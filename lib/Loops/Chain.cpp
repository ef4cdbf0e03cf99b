#include "Loops/Chain.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Loops/Box.h"
#include "Loops/Budgets.h"

using namespace mlir;

namespace fusec {

using Kind = Node::Kind;

bool isOuter(const Node &node) {
  return node.folds() && fuse::chainOf(node.op()) && !fuse::isInner(node.op());
}

bool hasChain(const LoopGraph &graph) {
  return llvm::any_of(graph.nodes,
                      [](const Node &node) { return node.folds() && fuse::chainOf(node.op()); });
}

std::optional<double> constantOf(const Node &node) {
  return node.kind == Kind::Constant ? std::optional(node.fill) : std::nullopt;
}

StringRef functionOf(const Node &node) {
  return node.kind == Kind::Map ? cast<fuse::MapOp>(node.op()).getFunction() : "";
}

namespace {

/// The widest instruction, and the deepest rows that shared memory could keep.
constexpr int64_t kMaxColumns = 256, kMaxDepth = 512;

/// How a node depends on the folds of its chain.
enum class Dependence : uint8_t { None, Exponential, Other };

class Analysis {
public:
  explicit Analysis(const LoopGraph &graph) : graph(graph) {}

  std::optional<Chain> run() {
    if (graph.overused || graph.indexed || graph.summary() || graph.axes.size() > kMaxAxes)
      return std::nullopt;
    for (const Node &node : graph.nodes)
      if (node.kind == Kind::Check || (node.folds() && !addFold(node)))
        return std::nullopt;
    if (chain.inner.empty() || !findInside() || !findAxes() || !findElement() || !findRepairs())
      return std::nullopt;
    return chain;
  }

private:
  static bool isPlainLoad(const Node &node) { return node.kind == Kind::Load && node.fill == 0; }

  bool addFold(const Node &node) {
    if (!fuse::chainOf(node.op()) || node.folded.size() != 1 || !node.bounds.empty() ||
        !fuse::registerTypeOf(node.value).isF32() || !seen.insert(node.op()) ||
        fuse::chainOf(node.op()) != fuse::chainOf(seen.front()))
      return false;
    if (fuse::isInner(node.op())) {
      chain.inner.push_back(
          {&node, node.operands[0].node, node.operands[1].node, node.folded.front()});
      return true;
    }
    if ((chain.top || !chain.outer.empty()) && chain.stream != node.folded.front())
      return false;
    chain.stream = node.folded.front();
    if (node.kind == Kind::Contract) {
      const bool isSwapped = node.operands[0].node->kind == Kind::Load;
      chain.outer.push_back(
          {&node, node.operands[isSwapped ? 1 : 0], node.operands[isSwapped ? 0 : 1].node});
      return true;
    }
    const StringRef monoid = node.monoid().name;
    if (monoid == "sum")
      chain.outer.push_back({&node, node.operands.front()});
    else if (node.operands.size() != 1 || (monoid != "max" && monoid != "logsumexp"))
      return false;
    return monoid == "sum" || !std::exchange(chain.top, &node);
  }

  bool findInside() {
    for (const Chain::Outer &outer : chain.outer)
      chain.made.push_back(outer.terms.node);
    if (chain.top)
      chain.made.push_back(chain.top->operands.front().node);
    if (chain.storesTerms())
      for (const Store &store : graph.stores)
        chain.made.push_back(store.source.node);
    DenseSet<const Node *> needed(llvm::from_range, chain.made);
    for (const Node &node : llvm::reverse(graph.nodes))
      if (needed.contains(&node) && !node.folds())
        for (Ref operand : node.operands)
          needed.insert(operand.node);
    for (const Node &node : graph.nodes)
      if (needed.contains(&node) && !isOuter(node))
        chain.inside.push_back(&node);
    return llvm::all_of(chain.inner,
                        [&](const Chain::Inner &inner) { return needed.contains(inner.product); });
  }

  /// Whether the copy engine can fetch tiles of `load` along these two axes, with zeros past them.
  bool isBox(const Node &load, unsigned first, unsigned second) const {
    const Sides sides(graph, load.bounds);
    const std::optional<unsigned> adjacent = sides.adjacentAxis();
    auto moves = [&](const Side &side) {
      return side.index.isFunctionOfDim(first) || side.index.isFunctionOfDim(second);
    };
    // A tensor of floats is read as its 16-bit parts.
    return (adjacent == first || adjacent == second) && sides.all.size() <= kMaxSides &&
           sides.alignment(2) >= kUnitBytes && sides.endsWith(graph, first) &&
           sides.endsWith(graph, second) && llvm::count_if(sides.all, moves) == 2 &&
           llvm::none_of(sides.all, [](const Side &side) {
             return side.size == 0 || fuse::asConstant(side.size) > kMaxCopiedExtent;
           });
  }

  bool isAtMost(unsigned axis, int64_t most) const {
    return fuse::asConstant(graph.axes[axis].extent).value_or(INT64_MAX) <= most;
  }

  bool findAxes() {
    IndexSet rows = graph.storeAxes, kept = graph.storeAxes;
    if (chain.storesTerms()) {
      chain.stream = graph.storeAxes.find_last();
      kept.reset(chain.stream);
    }
    for (const Chain::Outer &outer : chain.products()) {
      const IndexSet own = outer.values->axes - outer.terms.node->axes;
      if (!isPlainLoad(*outer.values) || own.count() != 1 ||
          chain.column.value_or(own.find_first()) != static_cast<unsigned>(own.find_first()))
        return false;
      const unsigned column = chain.column.emplace(own.find_first());
      rows = rows - outer.values->axes;
      kept.reset(column);
      if (outer.fold->axes != graph.storeAxes || !isAtMost(column, kMaxColumns) ||
          !isBox(*outer.values, column, chain.stream))
        return false;
    }
    for (Chain::Inner &inner : chain.inner) {
      if (inner.rows->axes.test(chain.stream))
        std::swap(inner.rows, inner.columns);
      rows = (rows & inner.rows->axes) - inner.columns->axes;
      if (!isPlainLoad(*inner.rows) || !isPlainLoad(*inner.columns) ||
          inner.rows->axes.test(chain.stream) || !isAtMost(inner.depth, kMaxDepth) ||
          !(kept | setOf(chain.stream)).contains(inner.product->axes) ||
          !isBox(*inner.columns, inner.depth, chain.stream))
        return false;
    }
    if (rows.empty() || kept.test(chain.stream) || chain.column == chain.stream ||
        (chain.storesTerms() && !graph.riders.empty()))
      return false;
    chain.row = rows.find_first();
    for (unsigned axis : rows)
      chain.row = graph.usualExtent(axis) >= graph.usualExtent(chain.row) ? axis : chain.row;
    return llvm::all_of(chain.inner,
                        [&](const Chain::Inner &inner) {
                          return isBox(*inner.rows, inner.depth, chain.row);
                        }) &&
           llvm::all_of(
               graph.nodes,
               [&](const Node &node) { return node.kind != Kind::Reduce || node.axes == kept; }) &&
           llvm::all_of(graph.riders,
                        [&](const Store &rider) { return rider.source.node->axes == kept; });
  }

  bool findElement() {
    SmallVector<Type> types;
    auto note = [&](Value value) { types.push_back(fuse::typeOf(value).getElementType()); };
    for (const Chain::Inner &inner : chain.inner) {
      note(inner.rows->value);
      note(inner.columns->value);
    }
    for (const Chain::Outer &outer : chain.products()) {
      note(outer.values->value);
      // Only where both operands have one 16-bit type may the terms be rounded to it.
      if (!types.front().isF32())
        llvm::for_each(outer.fold->op()->getOperands(), note);
    }
    const Type type = types.front();
    chain.element = type.isF32() ? BFloat16Type::get(graph.context()) : type;
    if (type.isF32())
      chain.planes = graph.program().getPrecision() == fuse::Precision::TF32 ? 2 : 3;
    return llvm::all_equal(types) && (type.isF32() || type.isF16() || type.isBF16());
  }

  bool isExponential(const Node &node) const {
    if (!chain.top || functionOf(node) != "exp")
      return false;
    const Node &shifted = *node.operands.front().node;
    return (functionOf(shifted) == "sub" || functionOf(shifted) == "sub_apart") &&
           shifted.operands[0] == chain.top->operands.front() &&
           shifted.operands[1] == Ref{chain.top, 0};
  }

  Dependence dependenceOf(const Node &node) {
    if (isExponential(node))
      return std::exchange(chain.exponential, &node) ? Dependence::Other : Dependence::Exponential;
    const auto operands = llvm::map_to_vector(node.operands, [&](Ref operand) {
      return isOuter(*operand.node) ? Dependence::Other : dependences.lookup(operand.node);
    });
    const auto scaled = llvm::count(operands, Dependence::Exponential);
    if (llvm::is_contained(operands, Dependence::Other))
      return Dependence::Other;
    if (scaled == 0)
      return Dependence::None;
    if (node.kind != Kind::Map)
      return Dependence::Other;
    const Linearity linearity = cast<fuse::MapOp>(node.op()).getScalarFunction().linearity;
    // A rounding errs by the same share of a value at any scale.
    const bool passes = functionOf(node).starts_with("round_") ||
                        (linearity == Linearity::Joint && scaled == std::ssize(operands)) ||
                        (linearity == Linearity::Separate && scaled == 1) ||
                        ((linearity == Linearity::First || functionOf(node) == "quotient") &&
                         scaled == 1 && operands.front() == Dependence::Exponential);
    return passes ? Dependence::Exponential : Dependence::Other;
  }

  bool findRepairs() {
    for (const Node *node : chain.inside) {
      const Dependence dependence = dependenceOf(*node);
      dependences[node] = dependence;
    }
    for (Chain::Outer &outer : chain.outer) {
      const Dependence dependence = dependences.lookup_or(outer.terms.node, Dependence::Other);
      if (dependence == Dependence::Other)
        return false;
      outer.isRepaired = dependence == Dependence::Exponential;
    }
    return !chain.top || dependences.lookup_or(chain.top->operands.front().node,
                                               Dependence::Other) == Dependence::None;
  }

  const LoopGraph &graph;
  Chain chain;
  SetVector<Operation *> seen;
  DenseMap<const Node *, Dependence> dependences;
};

} // namespace

std::optional<Chain> Chain::of(const LoopGraph &graph) { return Analysis(graph).run(); }

SmallVector<Term, 6> Chain::termsOf(const Inner &product) const {
  SmallVector<Term, 6> terms = fusec::termsOf(planes);
  if (product.rows != product.product->operands.front().node)
    for (Term &term : terms)
      std::swap(term.rows, term.columns);
  return terms;
}

} // namespace fusec
