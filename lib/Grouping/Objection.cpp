#include "Grouping/Objection.h"

#include "Fuse/Elements.h"
#include "Grouping/Chains.h"
#include "Grouping/Hints.h"
#include "Grouping/Partition.h"
#include "Loops/Chain.h"
#include "Loops/Legality.h"
#include "Loops/PipeLayout.h"

using namespace mlir;

namespace fusec {
namespace {

/// Fusing may repeat the work of a reduction by this factor, which allows for padding.
constexpr double kMaxRepetition = 1.5;
/// The largest window that a product's operand may fold while it is staged.
constexpr double kMaxPrologueWindow = 16;
/// A thread can keep a value in a register for this many users that broadcast it.
constexpr double kMaxHeldUses = 4;
/// The most tensors of its own size that such an operand may read.
constexpr int kMaxPrologueLoads = 6;
/// The longest reductions that a block finishes and broadcasts back: along memory, across it, and
/// over the results of a product, where it must fit one tile.
constexpr double kMaxRow = 52 << 10, kMaxColumn = 1 << 9, kMaxTile = 256;
/// The most elements of longer rows that each block of a cluster holds.
constexpr double kMaxShare = 32 << 10;

/// With fewer rows, a cut keeps more of the GPU busy than one pass for both saves.
constexpr double kMinRiderRows = 256;

/// A kernel takes this many reductions that span blocks, and only one with this many terms in all.
constexpr size_t kMaxSpanning = 3;
constexpr double kMinLongWork = 1 << 18;

/// A product with fewer terms gains less from a faster loop than another kernel costs.
constexpr double kMinPipedTerms = 1 << 29;
/// A shallower product stages its operands as fast as it would copy them.
constexpr double kMinPipedDepth = 128;
/// A norm's statistics take a pass over an operand's rows in any case. That pass may as well store
/// the operand, for a product that is at least this wide and deep.
constexpr double kMinWidthAfterNorm = 192, kMinDepthAfterNorm = 384;

/// A sum of rows this long, over this many bytes, gains more from a kernel of its own than its
/// launch and its results cost.
constexpr double kMinStreamedRow = 32, kMinStreamedBytes = 64 << 20;

/// What lies at or below a node.
struct Below {
  bool fold = false, contraction = false;
  /// Whether a fold there is needed at several indices.
  bool repeated = false;
  /// Whether a fold there has axes of its own, and is not broadcast back.
  bool shrinks = false;
  /// The axes over which reductions there are broadcast back.
  IndexSet shared;
  /// The most terms of nested reductions.
  double terms = 1;
};

class Review {
public:
  Review(const LoopGraph &graph, function_ref<bool(Value)> isStored,
         function_ref<bool()> mayEconomise, bool allowsRepeats)
      : graph(graph), isStored(isStored), mayEconomise(mayEconomise), allowsRepeats(allowsRepeats) {
    DenseMap<Value, int> instances;
    for (const Node &node : graph.nodes)
      instances[node.value] += node.folds() ? 1 : 0;
    for (const Node &node : graph.nodes) {
      Below below{node.folds(), node.kind == Node::Kind::Contract, instances[node.value] > 1,
                  node.folds() && !node.broadcastsBack};
      for (Ref operand : node.operands) {
        const Below &other = summary[operand.node];
        below.fold |= other.fold;
        below.contraction |= other.contraction;
        below.repeated |= other.repeated;
        below.shrinks |= other.shrinks;
        below.shared |= other.shared;
        below.terms = std::max(below.terms, other.terms);
      }
      below.terms *= graph.points(setOf(node.folded) - node.axes);
      if (node.broadcastsBack)
        below.shared |= setOf(node.folded);
      summary[&node] = below;
    }
  }

  std::optional<Objection> run() {
    if (graph.indexed)
      return Objection{graph.indexed, "it is read at indices that are data"};
    if (graph.overused)
      return Objection{graph.overused,
                       "it is needed at many different indices, or at an intricate one"};
    if (graph.axes.size() > kMaxAxes) {
      SmallVector<Value> folds;
      for (const Node &node : graph.nodes)
        if (node.folds() && !isStored(node.value))
          folds.push_back(node.value);
      if (!folds.empty())
        return Objection{folds[(folds.size() - 1) / 2], "the kernel has too many loops"};
    }

    if (!graph.riders.empty() && !carriesRiders())
      return Objection{graph.riders.front().value,
                       "it does not come about on the way to the other results"};

    std::optional<Objection> found;
    auto stands = [&](std::optional<Objection> objection) {
      found = std::move(objection);
      return found && !isStored(found->value);
    };
    for (const Store &store : graph.stores)
      if (stands(reviewUse(store.source, graph.storeAxes)))
        return found;
    for (const Node &node : llvm::reverse(graph.nodes)) {
      if (stands(reviewNode(node)))
        return found;
      for (Ref operand : node.operands)
        if (stands(node.kind == Node::Kind::Contract ? reviewPrologue(operand)
                                                     : reviewUse(operand, node.termAxes())))
          return found;
    }
    return reviewLongReductions();
  }

private:
  static Value valueOf(Ref ref) {
    return ref.node->folds() ? ref.node->op()->getResult(ref.component) : ref.node->value;
  }

  bool repeats(const Node &node, const IndexSet &axes) const {
    int64_t elements = graph.program().getUsual(fuse::typeOf(node.value).getNumElements());
    return graph.points(axes) >
           kMaxRepetition * static_cast<double>(std::max<int64_t>(elements, 1));
  }

  /// Whether the stores need each reduction of the riders, in rows that are never empty and that
  /// fill the GPU without a cut.
  bool carriesRiders() const {
    DenseSet<const Node *> needed;
    for (const Store &store : graph.stores)
      LoopGraph::walk(*store.source.node, [&](const Node &node) { needed.insert(&node); });
    for (const Store &rider : graph.riders) {
      if (graph.points(axesOf(rider)) < kMinRiderRows)
        return false;
      for (unsigned axis : graph.storeAxes - axesOf(rider))
        if (fuse::asConstant(graph.axes[axis].extent).value_or(0) == 0)
          return false;
    }
    return !graph.contraction() && llvm::all_of(graph.nodes, [&](const Node &node) {
      return !node.folds() || needed.contains(&node);
    });
  }

  bool isDear(const Node &node) {
    const Below &below = summary[&node];
    const bool mayRepeat = allowsRepeats || isRecomputed(node.value);
    return below.fold && (!mayRepeat || below.contraction || below.terms > kMaxPrologueWindow);
  }

  /// `value` after the maps that alone take it, such as a bias and a rounding.
  Value finishedOf(Value value) const {
    for (Value next = value; next.hasOneUse() && !isStored(next);) {
      Operation *user = *next.user_begin();
      if (!isa<fuse::MapOp, fuse::ViewOp>(user) ||
          squeezedShape(user->getResult(0)) != squeezedShape(value))
        break;
      next = user->getResult(0);
      value = isa<fuse::MapOp>(user) || isStored(next) ? next : value;
    }
    return value;
  }

  /// Whether `node` is a sum that reads much, and nothing that a product in its kernel reads.
  bool streamsBesideProduct(const Node &node) {
    if (node.kind != Node::Kind::Reduce || node.monoid().components.size() > 1 ||
        !graph.contraction() || summary[&node].contraction ||
        graph.points(setOf(node.folded)) < kMinStreamedRow)
      return false;
    DenseSet<Value> shared;
    LoopGraph::walk(*graph.contraction(), [&](const Node &below) { shared.insert(below.value); });
    double bytes = 0;
    LoopGraph::walk(node, [&](const Node &below) {
      if (below.kind == Node::Kind::Load && !shared.contains(below.value))
        bytes += graph.bytesReached(below.value, below.axes);
    });
    return !shared.contains(node.value) && bytes >= kMinStreamedBytes;
  }

  /// Reviews `node` beside those that were reviewed before it.
  std::optional<Objection> reviewNode(const Node &node) {
    if (isDear(node) && summary[&node].repeated && !seen.insert(node.value).second)
      for (Value result : node.op()->getResults())
        if (!result.use_empty() && !isStored(result))
          return Objection{result, "it is needed at several indices, and is dear to compute"};
    // An assertion is a call, and ptxas overlaps no wgmma in a kernel that has one.
    if (node.kind == Node::Kind::Check && graph.contraction() && isLargeProduct() &&
        !summary[&node].contraction && !isStored(node.value))
      return Objection{node.value, "checking indices would slow the product's main loop"};
    if (streamsBesideProduct(node) && !isStored(node.value) && mayEconomise())
      return Objection{node.value, "a product's kernel has too few threads to stream its terms"};
    if (node.kind != Node::Kind::Contract)
      return std::nullopt;
    if (std::exchange(seenProduct, true))
      return Objection{node.value, "a kernel has one main loop, and it is taken"};
    if (splitsRowsUnevenly())
      return Objection{mayEconomise() ? finishedOf(node.value) : node.value,
                       "its users split its rows in a way that suits no tile"};
    return std::nullopt;
  }

  /// Each reduction that spans blocks leaves partial states, which one block would merge in turn.
  std::optional<Objection> reviewLongReductions() {
    DenseSet<const Node *> nested;
    SmallVector<const Node *> spanning;
    for (const Node &node : llvm::reverse(graph.nodes)) {
      if (node.folds() || nested.contains(&node))
        for (Ref operand : node.operands)
          nested.insert(operand.node);
      if (node.folds() && !nested.contains(&node) && !node.broadcastsBack &&
          graph.points(node.axes) <= kMaxSpanningResults &&
          summary[&node].terms >= kMinSpanningTerms)
        spanning.push_back(&node);
    }
    auto workOf = [&](const Node *node) { return graph.points(node->axes) * summary[node].terms; };
    std::ranges::stable_sort(spanning, std::greater(), workOf);
    if (spanning.size() <= kMaxSpanning &&
        (spanning.size() < 2 || workOf(spanning[1]) < kMinLongWork))
      return std::nullopt;
    for (const Node *node : spanning)
      for (Value result : node->op()->getResults())
        if (!result.use_empty() && !isStored(result) && mayEconomise())
          return Objection{
              result, "its users have other long reductions, and would merge all in one block"};
    return std::nullopt;
  }

  /// Reviews a use of `operand`, by a node or a store, that runs over `axes`.
  std::optional<Objection> reviewUse(Ref operand, const IndexSet &axes) {
    const Node &node = *operand.node;
    const Below &below = summary[&node];
    if (!below.fold)
      return std::nullopt;
    IndexSet spread = (below.shared & axes) - node.axes;
    const bool isHeld = graph.points(axes - spread - node.axes) <= kMaxHeldUses;
    // Parts of a row may be computed at all its places, which repeats none of its statistics.
    const bool isInRow =
        !node.folds() && !below.shrinks && node.axes == axes && axes.contains(below.shared);
    if (!isInRow && (isDear(node) || !isHeld) && repeats(node, (axes - spread) | node.axes))
      return Objection{valueOf(operand), "its users overlap or broadcast it, and would each "
                                         "repeat its reduction"};
    if (!spread.empty() && !fitsBlock(spread, below.contraction))
      return Objection{valueOf(operand), "its users need a reduction that spans blocks"};
    return std::nullopt;
  }

  bool fitsBlock(const IndexSet &axes, bool overProduct) const {
    double length = graph.points(axes);
    bool fixed = llvm::all_of(graph.axes, [&](const Axis &axis) {
      return !axes.test(&axis - graph.axes.begin()) || fuse::asConstant(axis.extent);
    });
    if (overProduct) {
      // A tile spans few values of one operand's axes, but can span all of the other's.
      const Node &product = *graph.contraction();
      bool oneSide = !axes.intersects(product.operands[0].node->axes) ||
                     !axes.intersects(product.operands[1].node->axes);
      return oneSide && fixed && length <= kMaxTile;
    }
    auto hasRows = [&](const Node &node) {
      return (node.kind == Node::Kind::Load || node.source) && node.axes.contains(axes) &&
             node.axes != axes;
    };
    if (llvm::none_of(graph.nodes, [&](const Node &node) {
          return hasRows(node) && setOf(node.bounds.back().index).intersects(axes);
        }))
      return length <= kMaxColumn;
    // A cluster holds the rows in registers, which takes a fixed length.
    const double held = length * static_cast<double>(llvm::count_if(graph.nodes, hasRows));
    return length <= kMaxRow || (fixed && held <= kMaxShare * static_cast<double>(maxRanks(graph)));
  }

  bool isLargeProduct() const {
    const Node &product = *graph.contraction();
    return fuse::suitsTensorCores(cast<fuse::ContractOp>(product.op())) &&
           product.folded.size() == 1 && graph.points(product.termAxes()) >= kMinPipedTerms;
  }

  /// Whether the piped loop could run but for runs of rows that no digits count through.
  bool splitsRowsUnevenly() const {
    if (!isLargeProduct() || !hasPlainOperands(graph))
      return false;
    return llvm::any_of(graph.contraction()->operands, [&](Ref operand) {
      const Bound &row = operand.node->bounds.end()[-2];
      return llvm::any_of(fuse::LinearForm::of(row.index).terms, [](fuse::LinearForm::Term term) {
        return term.weight % 8 != 0 && !llvm::isPowerOf2_64(term.weight);
      });
    });
  }

  /// Whether the copy engine could take both operands if they were stored, in whatever order.
  bool multipliesNarrowMatrices() const {
    const Node &product = *graph.contraction();
    return narrowTypeOf(graph) && graph.target().hasCopyEngine && product.bounds.empty() &&
           graph.points(product.termAxes()) >= kMinPipedTerms &&
           llvm::all_of(product.operands, [&](Ref ref) {
             return graph.points(ref.node->axes) == fuse::usualElementsOf(ref.node->value);
           });
  }

  /// Whether `operand` is all that keeps a wide product of matrices from the piped loop.
  bool spoilsPlainProduct(const Node &operand) const {
    const Node &product = *graph.contraction();
    auto isMatrix = [&](const Node &node) {
      bool isPlain = node.kind == Node::Kind::Map;
      LoopGraph::walk(node, [&](const Node &below) {
        isPlain &= below.kind != Node::Kind::Load || below.axes != node.axes ||
                   isPlainMatrix(graph, below);
      });
      return isPlain || isPlainMatrix(graph, node);
    };
    if (operand.kind != Node::Kind::Map)
      return false;
    const double width = graph.points(product.axes - operand.axes);
    const double depth = graph.points(setOf(product.folded));
    const bool followsNorm = summary.lookup(&operand).shared == setOf(product.folded) &&
                             width >= kMinWidthAfterNorm && depth >= kMinDepthAfterNorm;
    if (width <= 2 * kMaxTile && !(followsNorm && isLargeProduct() && mayEconomise()))
      return false;
    return (isLargeProduct() && depth >= kMinPipedDepth &&
            llvm::all_of(product.operands, [&](Ref ref) { return isMatrix(*ref.node); })) ||
           (multipliesNarrowMatrices() && mayEconomise());
  }

  /// Reviews an operand of a contraction, which every tile of the other operand computes again.
  std::optional<Objection> reviewPrologue(Ref operand) {
    const bool isHinted = isRecomputed(valueOf(operand));
    if (!isHinted && spoilsPlainProduct(*operand.node))
      return Objection{valueOf(operand),
                       "a large product is faster on tensors that it only copies"};
    int loads = 0;
    LoopGraph::walk(*operand.node, [&](const Node &node) {
      loads += node.kind == Node::Kind::Load && node.axes == operand.node->axes ? 1 : 0;
    });
    // A padded window has each element once for every tap.
    while (operand.node->kind == Node::Kind::Pad)
      operand = operand.node->operands.front();
    if (!isHinted && loads > kMaxPrologueLoads)
      return Objection{valueOf(operand),
                       "a product's tiles would each gather it from many tensors"};
    if (!summary[operand.node].fold)
      return std::nullopt;
    std::optional<Objection> objection;
    LoopGraph::walk(*operand.node, [&](const Node &user) {
      for (Ref used : user.operands)
        if (!objection && !((summary[used.node].shared & user.axes) - used.node->axes).empty())
          objection = {valueOf(used), "a product's tiles would each repeat its reduction"};
    });
    if (objection)
      return objection;
    bool small = !repeats(*operand.node, operand.node->axes);
    LoopGraph::walk(*operand.node, [&](const Node &node) {
      small &= graph.points(setOf(node.folded)) <= kMaxPrologueWindow &&
               llvm::all_of(node.folded, [&](unsigned axis) {
                 return fuse::asConstant(graph.axes[axis].extent).has_value();
               });
    });
    // Staging repeats the window for each tile of the other operand, so that one must be narrow.
    const Node &product = *graph.contraction();
    small &= graph.points(product.axes - operand.node->axes) <= kMaxTile;
    if (small)
      return std::nullopt;
    return Objection{valueOf(operand), "a product's tiles would each repeat its reduction"};
  }

  const LoopGraph &graph;
  function_ref<bool(Value)> isStored;
  function_ref<bool()> mayEconomise;
  bool allowsRepeats;
  DenseMap<const Node *, Below> summary;
  DenseSet<Value> seen;
  bool seenProduct = false;
};

} // namespace

std::optional<Objection> findObjection(const LoopGraph &graph, function_ref<bool(Value)> isStored,
                                       function_ref<bool()> mayEconomise, bool allowsRepeats) {
  if (hasChain(graph))
    return findChainObjection(graph, isStored);
  return Review(graph, isStored, mayEconomise, allowsRepeats).run();
}

} // namespace fusec
