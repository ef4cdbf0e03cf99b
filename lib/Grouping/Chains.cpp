#include "Grouping/Chains.h"

#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Fuse/Pairs.h"
#include "Grouping/ChainDraft.h"
#include "Grouping/Hints.h"
#include "Loops/ChainCost.h"
#include "Loops/Target.h"
#include "Loops/Work.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// No chain has a deeper inner product, nor a family more values.
constexpr double kMaxDepth = 512;
constexpr size_t kMaxValues = 96;
/// A value that is stored anyway, or a shared stream, leaves less to gain. Such chains have to get
/// to this share of the time, and are tried only for few products and values.
constexpr double kClearWin = 0.8;
constexpr size_t kMaxExposed = 2, kMaxExposedProducts = 3;
/// Keeping pairs out of memory is worth this factor in time, or the second if their lengths are
/// open. Past that, each of so many bytes is worth the time once more.
constexpr double kPairsScale = 2, kOpenPairsScale = 4, kBytesForScale = 32 << 20;
/// The instructions that each step may spend on an element so as to load fewer bytes.
constexpr double kMaxRepeatedCost = 3;

bool mayBeInner(Operation *op) {
  auto product = dyn_cast_if_present<ContractOp>(op);
  return product && !chainOf(op) && !product.getLive() && suitsTensorCores(product) &&
         !op->hasAttr(kKeepsFloat32) && usualDepthOf(product) <= kMaxDepth;
}

/// Whether `op` makes a value like its operand `from`, element by element.
bool keepsSize(Operation *op, Value from) {
  auto view = dyn_cast<ViewOp>(op);
  return (view ? !view.getFill() : isa<MapOp>(op) && !isPinned(op->getResult(0))) && !chainOf(op) &&
         simplify(typeOf(op->getResult(0)).getNumElements() - typeOf(from).getNumElements()) == 0;
}

/// Adds the products of its size that `value` is made from.
void addProductsAbove(Value value, Family &family) {
  SetVector<Value> above;
  above.insert(value);
  for (size_t next = 0; next < std::min(above.size(), kMaxValues); ++next) {
    Operation *op = above[next].getDefiningOp();
    if (mayBeInner(op))
      family.values.insert(above[next]);
    else if (op && (next == 0 || !family.values.contains(above[next])))
      for (Value operand : op->getOperands())
        if (keepsSize(op, operand))
          above.insert(operand);
  }
}

/// Whether `fold` could take one of the family's values as the terms of a chain.
bool mayBeOuter(Operation *fold, const Family &family) {
  auto isOwn = [&](Value value) { return family.values.contains(value); };
  auto product = dyn_cast<ContractOp>(fold);
  return llvm::count_if(fold->getOperands(), isOwn) == 1 && !isOwn(fold->getResult(0)) &&
         (product ? !product.getLive() && suitsTensorCores(product) && !fold->hasAttr(kKeepsFloat32)
                  : fold->getNumOperands() == 1);
}

/// Notes that `value` is needed in memory, in the shape in which it is made.
void expose(Value value, Family &family) { family.exposed.insert(skipViews(value)); }

/// The program's result that shows all of `value`, if nothing else does; or else `value`.
Value asReturned(Value value) {
  for (Value shown = value; shown.hasOneUse();) {
    Operation *user = *shown.user_begin();
    if (user->hasTrait<OpTrait::IsTerminator>())
      return shown;
    if (!isa<ViewOp>(user) || !keepsSize(user, shown))
      break;
    shown = user->getResult(0);
  }
  return value;
}

/// Returns whether the family of `first` has products that one loop might run.
bool gatherFamily(Operation *first, Family &family) {
  SetVector<Operation *> folds;
  family.values.insert(first->getResult(0));
  for (size_t next = 0; next < family.values.size(); ++next) {
    const Value value = family.values[next];
    if (isa<ContractOp>(value.getDefiningOp()))
      family.inner.push_back(value.getDefiningOp());
    else
      addProductsAbove(value, family);
    for (Operation *user : value.getUsers())
      if (isa<ReduceOp, ContractOp>(user) && !chainOf(user))
        folds.insert(user);
      else if (keepsSize(user, value))
        family.values.insert(user->getResult(0));
      else
        expose(value, family);
    if (family.values.size() > kMaxValues || family.exposed.size() > kMaxExposed)
      return false;
  }
  family.folds.assign(folds.begin(), folds.end());
  llvm::sort(family.folds, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return (family.inner.size() > 1 || llvm::any_of(folds, llvm::IsaPred<ContractOp>)) &&
         llvm::all_of(folds, [&](Operation *fold) { return mayBeOuter(fold, family); });
}

/// About how long the family takes if each inner product, and the terms of each outer one, are
/// stored.
double cyclesApart(const Family &family, ProgramOp program) {
  const Value scores = family.inner.front()->getResult(0);
  const bool isNarrow =
      typeOf(skipViews(family.inner.front()->getOperand(0))).getElementBytes() == 2;
  const double stored = usualElementsOf(scores) * (isNarrow ? 2 : 4);
  const Target target = Target::of(program.getArch());
  const double rate = target.instruction.termsPerCycle *
                      static_cast<double>(target.multiprocessors) /
                      (isNarrow                                    ? 1
                       : program.getPrecision() == Precision::TF32 ? 2
                                                                   : 5);
  // One product's kernel stores what is exposed, in place of its own results.
  double cycles = family.inner.size() > 1 || family.exposed.size() > 1
                      ? static_cast<double>(family.exposed.size()) * stored / kMemoryBytesPerCycle
                      : 0;
  for (Operation *op : llvm::concat<Operation *const>(family.inner, family.folds)) {
    double bytes = stored, terms = 0;
    if (auto product = dyn_cast<ContractOp>(op)) {
      terms = usualElementsOf(product) * usualDepthOf(product);
      bytes = 0;
      for (Value tensor : {Value(product.getLhs()), Value(product.getRhs()), Value(product)})
        bytes += usualElementsOf(skipViews(tensor)) * (isNarrow ? 2 : 4);
    }
    cycles += kLaunchCycles + std::hypot(bytes / kMemoryBytesPerCycle, terms / rate);
  }
  return cycles;
}

/// How many times as long as storing its terms a chain may take.
double affordedScale(const Family &family) {
  const std::optional<Pairs> pairs = Pairs::of(cast<ContractOp>(family.inner.front()));
  // A backward pass reads the larger operand in each of its loops, to spare far fewer bytes.
  if (!pairs || !family.exposed.empty() || (!pairs->areAlike && family.inner.size() > 1))
    return 1;
  return std::max(pairs->areOpen ? kOpenPairsScale : kPairsScale,
                  std::min(pairs->perElement, pairs->bytes / kBytesForScale));
}

/// Of `value` and those that cheap maps of one tensor make it from, the one with the fewest bytes.
Value narrowestSource(Value value) {
  Value narrowest = value;
  for (double cost = 0; auto map = value.getDefiningOp<MapOp>();) {
    const auto varying = llvm::filter_to_vector(map.getInputs(), [](Value operand) {
      return !skipViews(operand).getDefiningOp<ConstantOp>();
    });
    cost += map.getScalarFunction().cost;
    if (varying.size() != 1 || cost > kMaxRepeatedCost || isPinned(value))
      break;
    value = skipViews(varying.front());
    if (chainOf(value.getDefiningOp()))
      break;
    narrowest = usualBytesOf(value) < usualBytesOf(narrowest) ? value : narrowest;
  }
  return narrowest;
}

/// What to store so that a chain can load `value`, or make it by a cheap map that broadcasts that.
SmallVector<Value> dearPartsOf(Value value, const DenseSet<Value> &dear) {
  if (auto map = value.getDefiningOp<MapOp>();
      map && map.getScalarFunction().cost <= kMaxRepeatedCost && !isPinned(value)) {
    auto parts = llvm::map_to_vector(map.getInputs(), skipViews);
    llvm::erase_if(parts, [&](Value part) { return !dear.contains(part); });
    if (llvm::all_of(
            parts, [&](Value part) { return 8 * usualElementsOf(part) <= usualElementsOf(value); }))
      return parts;
  }
  return {narrowestSource(value)};
}

bool leaves(Value value, Attribute chain) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<ViewOp>(user) ? leaves(user->getResult(0), chain) : chainOf(user) != chain;
  });
}

class Chainer {
public:
  Chainer(ProgramOp program, bool rewrites, function_ref<bool()> mayChain)
      : program(program), rewrites(rewrites), mayChain(mayChain) {}

  void run() {
    DenseSet<Operation *> seen;
    const auto products = llvm::to_vector(program.getOps<ContractOp>());
    for (Operation *product : products) {
      if (seen.contains(product) || !mayBeInner(product))
        continue;
      Family family;
      const bool mayFit = gatherFamily(product, family);
      seen.insert_range(family.inner);
      if (mayFit && !isPartlyPrepared(family) &&
          (tryChain(family, false) || tryChain(family, true)))
        seen.insert_range(family.folds);
    }
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*program.getBody())))
      if (chains > 0 && op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>())
        op.erase();
  }

private:
  /// An inner product of `const` parameters is stored once, which would cut the chain in two.
  bool isPartlyPrepared(const Family &family) const {
    const DenseSet<Value> constants = findConstants(program);
    auto isConstant = [&](Operation *op) { return constants.contains(op->getResult(0)); };
    return llvm::any_of(family.inner, isConstant) && !llvm::all_of(family.folds, isConstant);
  }

  using Draft = std::unique_ptr<ChainDraft>;

  /// The faster of a loop for `fold` and one that shares its stream out; null if neither fits.
  static Draft startLoop(const Family &family, Operation *fold, int64_t number,
                         ChainDraft::Settings settings) {
    Draft best;
    for (bool sharesStream : {false, true}) {
      settings.sharesStream = sharesStream;
      auto draft = std::make_unique<ChainDraft>(family, number, settings);
      if (draft->tryAdd(fold) && (!best || draft->cycles() < kClearWin * best->cycles()))
        best = std::move(draft);
    }
    return best;
  }

  bool tryChain(Family family, bool copiesOperands) {
    const ChainDraft::Settings settings{copiesOperands, rewrites};
    const double apart = cyclesApart(family, program);
    const bool isStoredAnyway = !family.exposed.empty();
    double together = 0;
    std::vector<Draft> drafts;
    auto nextNumber = [&] { return chains + std::ssize(drafts); };
    for (Operation *fold : family.folds) {
      if (llvm::any_of(llvm::reverse(drafts), [&](Draft &one) { return one->tryAdd(fold); }))
        continue;
      if (Draft draft = startLoop(family, fold, nextNumber(), settings)) {
        drafts.push_back(std::move(draft));
      } else if (isa<ReduceOp>(fold)) {
        // The gradient of a bias sums over an axis that no loop walks.
        expose(fold->getOperand(0), family);
        together += kLaunchCycles + usualBytesOf(fold->getOperand(0)) / kMemoryBytesPerCycle;
      } else {
        return false;
      }
    }
    if (!family.exposed.empty() &&
        (family.exposed.size() > kMaxExposed || family.inner.size() > kMaxExposedProducts))
      return false;
    for (Value value : family.exposed) {
      drafts.push_back(std::make_unique<ChainDraft>(family, nextNumber(), settings));
      const Value returned = asReturned(value);
      if (!drafts.back()->tryStore(returned) &&
          (returned == value || !drafts.back()->tryStore(value)))
        return false;
    }
    for (const Draft &draft : drafts)
      together += draft->cycles();
    if (isStoredAnyway || llvm::any_of(drafts, std::mem_fn(&ChainDraft::sharesStream)))
      together /= kClearWin;
    const StringRef name = nameOf(family.inner.front()->getResult(0));
    if (together > apart * affordedScale(family)) {
      family.inner.front()->setAttr(
          kUnchained, StringAttr::get(program.getContext(),
                                      llvm::formatv("one loop with the next product would take "
                                                    "{0:F0} us, against {1:F0}",
                                                    together / kCyclesPerMicrosecond,
                                                    apart / kCyclesPerMicrosecond)));
      return false;
    }
    if (!mayChain())
      return false;
    for (const Draft &draft : drafts)
      draft->commit();
    chains += std::ssize(drafts);
    if (llvm::any_of(drafts, std::mem_fn(&ChainDraft::isRewritten)))
      program.noteRewrite("sums are linear: the statistics of " +
                          (name.empty() ? "a product" : name) +
                          " apply after the sums that take it");
    return true;
  }

  ProgramOp program;
  const bool rewrites;
  function_ref<bool()> mayChain;
  int64_t chains = 0;
};

} // namespace

void formChains(ProgramOp program, bool rewrites, function_ref<bool()> mayChain) {
  Chainer(program, rewrites, mayChain).run();
}

void findChainInputs(ProgramOp program, function_ref<void(Value, StringRef)> store) {
  DenseSet<Value> dear;
  for (Operation &op : program.getBody()->without_terminator()) {
    if (!isa<MapOp, ViewOp, GatherOp, IotaOp, ConstantOp, RandomOp>(op) ||
        llvm::any_of(op.getOperands(), [&](Value operand) { return dear.contains(operand); }))
      dear.insert_range(op.getResults());
    if (!chainOf(&op))
      continue;
    if (isa<MapOp>(op) && leaves(op.getResult(0), chainOf(&op)))
      store(op.getResult(0), "one loop makes it from products, and others need it in memory");
    for (Value source : llvm::map_range(op.getOperands(), skipViews))
      if (chainOf(source.getDefiningOp()) == chainOf(&op))
        continue;
      else if (isa<ContractOp>(op))
        store(source, "the copy engine fetches it for a chain of products");
      else if (dear.contains(source))
        for (Value part : dearPartsOf(source, dear))
          store(part, "each step of a chain of products would compute it again");
  }
}

bool feedsChain(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<ViewOp>(user) ? feedsChain(user->getResult(0))
                             : isa<ContractOp>(user) && chainOf(user);
  });
}

std::optional<Objection> findChainObjection(const LoopGraph &graph,
                                            function_ref<bool(Value)> isStored) {
  if (graph.indexed)
    return Objection{graph.indexed, "it is read at indices that are data"};
  if (!rankChain(graph).empty())
    return std::nullopt;
  auto isCandidate = [&](Value value) { return !value.use_empty() && !isStored(value); };
  auto isChained = [](const Node &node) { return node.folds() && chainOf(node.op()); };
  const Attribute chain = chainOf(llvm::find_if(llvm::reverse(graph.nodes), isChained)->op());
  for (const Node &node : graph.nodes)
    if ((node.folds() || node.kind == Node::Kind::Check) && chainOf(node.op()) != chain &&
        !isInner(node.op()))
      for (Value result : llvm::make_filter_range(node.op()->getResults(), isCandidate))
        return Objection{result, "a kernel has one main loop, and it is taken"};
  // The finished value in its own type is best, and the bare sum is always possible.
  for (const Node &node : llvm::reverse(graph.nodes))
    if (isOuter(node))
      for (Value result : node.op()->getResults()) {
        Value last = result;
        for (Value value = result;
             value.hasOneUse() && keepsSize(*value.user_begin(), value) && !isStored(value);) {
          value = value.user_begin()->getResult(0);
          last = value.getDefiningOp<MapOp>() ? value : last;
        }
        for (Value value : {last, result})
          if (isCandidate(value))
            return Objection{value, "its users do not suit the tiles of a chain of products"};
      }
  for (const Node &node : graph.nodes)
    if (chainOf(node.op()))
      for (Value source : llvm::map_range(node.op()->getOperands(), skipViews))
        if (isCandidate(source) && !chainOf(source.getDefiningOp()) &&
            source.getDefiningOp()->getNumOperands() > 0)
          return Objection{source, "it does not suit the tiles of a chain of products"};
  return std::nullopt;
}

} // namespace fusec
