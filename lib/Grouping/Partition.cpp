// Starts from the results, lets each pull in everything above it, and stores a value wherever the
// loop graph shows that this would go badly. Stored values that share work then share a kernel.
// Last, each store that later ones have made a loss is taken back.

#include "Grouping/Partition.h"

#include "Fuse/Constants.h"
#include "Fuse/Marks.h"
#include "Grouping/Chains.h"
#include "Grouping/Hints.h"
#include "Grouping/Objection.h"
#include "Grouping/Order.h"
#include "Grouping/Prepared.h"
#include "Grouping/RoughCost.h"
#include "Grouping/Scatters.h"
#include "Grouping/SharedReads.h"
#include "Loops/ChainCost.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// These bound the size of a kernel, so that it has a schedule and compile time stays linear: its
/// ops, its reductions, which may each repeat the work before them, and its maps' instructions.
constexpr double kMaxOps = 160, kMaxFolds = 12, kMaxInstructions = 1500;
/// A kernel's arguments have 4 KB in all. A value that needs more tensors is stored, so the op
/// that passes this number, with up to three operands, needs at most three times as many.
constexpr double kMaxTensors = 128;
/// Kernels over at most this many elements take no longer than their launch.
constexpr int64_t kSmallElements = 1 << 16;
/// Writing an element and reading it again takes about as long as this many multiply-adds on
/// tensor cores at full float32 accuracy, with the staging that goes with them.
constexpr double kTermsPerStoredElement = 100;

/// The most kernels that compute a value again in place of reading it.
constexpr size_t kMaxRepeaters = 4;

bool isFold(Operation *op) { return isa<ReduceOp, ContractOp>(op); }

std::string whyApart(Operation *product) {
  const auto reason = product->getAttrOfType<StringAttr>(kUnchained);
  return reason ? reason.str() : "a kernel has one main loop, and its user has another";
}

bool hasChain(const Part &part) { return llvm::any_of(part.ops, chainOf); }

bool isFixed(const Part &part) { return fuse::isFixed(part.stored.front().getDefiningOp()); }

double countTensors(const Part &part) {
  return static_cast<double>(part.inputs.size() + part.stored.size());
}

/// The largest share of any bound that `part` takes.
double fullness(const Part &part) {
  double ops = 0, folds = 0, instructions = 0;
  // A chain has been found to fit.
  for (Operation *op : llvm::make_filter_range(part.ops, std::not_fn(chainOf))) {
    ++ops;
    folds += isFold(op);
    if (auto map = dyn_cast<MapOp>(op))
      instructions += map.getScalarFunction().cost;
  }
  return std::max({ops / kMaxOps, folds / kMaxFolds, instructions / kMaxInstructions,
                   countTensors(part) / kMaxTensors});
}

class Partitioner {
public:
  Partitioner(ProgramOp program, function_ref<bool()> mayEconomise)
      : program(program), mayEconomise(mayEconomise) {}

  SmallVector<Part> run() {
    for (Value result : program.getBody()->getTerminator()->getOperands())
      store(result, "");
    for (Operation &op : program.getBody()->without_terminator())
      if (fuse::isFixed(&op))
        storeAround(&op);
    for (Value value : findPrepared(program, constants))
      store(value, "it depends only on const parameters, and is prepared once");
    for (Value value : llvm::make_filter_range(program.getOps<MapOp>(), isPinned))
      store(value, kStoreReason.str());
    findChainInputs(program, [&](Value value, StringRef reason) { store(value, reason.str()); });
    markRecomputed(program);
    separateProducts();
    do {
      while (!unreviewed.empty())
        review(unreviewed.pop_back_val());
      formParts();
    } while (storeSharedWork() || storeSharedReads());
    SmallVector<Part> all = putInOrder(parts);
    SmallVector<Part> fewest = takeBack(all);
    return fewest.size() < all.size() && mayEconomise() ? putInOrder(fewest) : all;
  }

private:
  bool inMemory(Value value) const { return isa<BlockArgument>(value) || reasons.contains(value); }

  void store(Value value, const std::string &reason) {
    if (!inMemory(value)) {
      reasons[value] = reason;
      unreviewed.push_back(value);
    }
  }

  void storeAround(Operation *fixed) {
    for (Value operand : fixed->getOperands())
      if (isa<SortOp>(fixed))
        store(operand, "it is sorted");
      else if (!llvm::is_contained(fusedOperandsOf(fixed), operand))
        store(operand, "it is written over, by index");
    for (Value result : fixed->getResults()) {
      store(result, "");
      reasons[result] = "its kernels are laid out by rule";
    }
  }

  Part gather(ArrayRef<Value> stored) const {
    Part part{.stored = llvm::to_vector(stored)};
    SetVector<Operation *> ops;
    for (Value value : stored) {
      ops.insert(value.getDefiningOp());
      if (part.declined.empty() || (isRecomputed(value) && !reasons.lookup(value).empty()))
        part.declined = reasons.lookup(value);
    }
    for (size_t next = 0; next < ops.size(); ++next)
      for (Value operand : ops[next]->getOperands()) {
        if (inMemory(operand) && !llvm::is_contained(stored, operand))
          part.inputs.insert(operand);
        else
          ops.insert(operand.getDefiningOp());
      }
    part.ops.assign(ops.begin(), ops.end());
    llvm::sort(part.ops, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    return part;
  }

  /// One pass in program order, which leaves no value with two products or too many ops above it.
  void separateProducts() {
    DenseMap<Value, Operation *> productAbove;
    // The products of a chain count as one.
    DenseMap<Attribute, Operation *> leaders;
    for (Operation &op : program.getBody()->without_terminator()) {
      Operation *product = isa<ContractOp>(op) ? &op : nullptr;
      if (chainOf(&op))
        product = leaders.try_emplace(chainOf(&op), &op).first->second;
      // What a gather reads will be in memory.
      for (Value operand : op.getOperands().drop_front(isa<GatherOp>(op))) {
        Value source = skipViews(operand);
        Operation *above = inMemory(source) ? nullptr : productAbove.lookup(source);
        if (above && product && above != product)
          store(source, whyApart(above));
        else if (above)
          product = above;
      }
      for (Value result : op.getResults())
        productAbove[result] = product;
      if (isa<ViewOp>(op) || chainOf(&op))
        continue;
      Part above = gather(op.getResult(0));
      if (fullness(above) <= 1)
        continue;
      for (Value value : narrowestCut(above.ops))
        store(value, "the kernel would grow too large");
      // The ops that the cut removed may have read few of the tensors.
      if (countTensors(gather(op.getResult(0))) > kMaxTensors)
        for (Value result : op.getResults())
          if (!result.use_empty())
            store(result, "the kernel would take too many arguments");
    }
  }

  /// The fewest values to store so that later ops need none of at least the first half of `ops`.
  /// A cut through the middle of a norm would leave both sides with all that comes before it.
  SetVector<Value> narrowestCut(ArrayRef<Operation *> ops) const {
    SetVector<Value> live;
    std::optional<SetVector<Value>> best;
    for (auto [position, op] : llvm::enumerate(ops)) {
      live.insert_range(op->getResults());
      live.remove_if([&](Value value) {
        return llvm::none_of(value.getUsers(),
                             [&](Operation *user) { return op->isBeforeInBlock(user); });
      });
      SetVector<Value> cut;
      for (Value source : llvm::map_range(live, skipViews))
        if (!inMemory(source) && source.getDefiningOp()->getNumOperands() > 0)
          cut.insert(source);
      if (2 * position >= ops.size() && (!best || cut.size() <= best->size()))
        best = std::move(cut);
    }
    return best.value_or(SetVector<Value>());
  }

  LoopGraph graphOf(ArrayRef<Value> stored) const {
    return {stored, [&](Value value) { return inMemory(value); }};
  }

  void review(Value value) {
    auto isStored = [&](Value other) { return inMemory(other); };
    Operation *op = value.getDefiningOp();
    if (isa<SortOp>(op))
      return;
    while (std::optional<Objection> objection =
               fuse::isFixed(op) ? findFixedObjection(op, graphOf(fusedOperandsOf(op)), isStored)
                                 : findObjection(graphOf(value), isStored, mayEconomise))
      store(objection->value, objection->reason);
  }

  /// Whether `part` needs, through other parts, a value of the part numbered `target`.
  bool needs(const Part &part, size_t target) const {
    SetVector<size_t> found;
    auto addInputs = [&](const Part &user) {
      for (Value input : user.inputs)
        if (auto place = partOf.find(input); place != partOf.end())
          found.insert(place->second);
    };
    addInputs(part);
    for (size_t next = 0; next < found.size() && !found.contains(target); ++next)
      addInputs(parts[found[next]]);
    return found.contains(target);
  }

  /// Whether one kernel may store both. Small tensors gain nothing from meeting in another shape.
  bool suit(Value first, Value second) const {
    return squeezedShape(first) == squeezedShape(second) ||
           (usualElementsOf(first) > kSmallElements && areAlike(first, second) && mayEconomise());
  }

  size_t countNodes(ArrayRef<Value> stored) const { return graphOf(stored).nodes.size(); }

  /// Whether one kernel for both would do less than two. It would do more if `value` needed the
  /// elements of the other's at other places than where they are stored.
  bool savesWork(size_t target, Value value) const {
    SmallVector<Value> stored = parts[target].stored;
    if (!suit(stored.front(), value))
      return false;
    size_t apart = countNodes(stored) + countNodes(value);
    stored.push_back(value);
    return countNodes(stored) < apart;
  }

  /// The parts with which `own` could share a pass over a tensor of its own shape: those that store
  /// a result that it reads and, for elementwise results, those that read the same tensor.
  SetVector<size_t> neighboursOf(const Part &own) {
    SetVector<size_t> neighbours;
    for (Value input : own.inputs) {
      if (!areAlike(input, own.stored.front()))
        continue;
      if (partOf.contains(input) && reasons.lookup(input).empty())
        neighbours.insert(partOf[input]);
      if (!own.declined.empty() || llvm::any_of(own.ops, isFold))
        continue;
      if (Value earlier = std::exchange(lastReader[input], own.stored.front()))
        neighbours.insert(partOf[earlier]);
    }
    neighbours.remove_if([&](size_t target) { return !savesWork(target, own.stored.front()); });
    return neighbours;
  }

  bool tryJoin(size_t target, Value value) {
    Part &part = parts[target];
    const bool isAlike = suit(part.stored.front(), value);
    if (isFixed(part) || (!isAlike && !hasChain(part)) ||
        constants.contains(part.stored.front()) != constants.contains(value))
      return false;
    SmallVector<Value> stored = part.stored;
    stored.push_back(value);
    // A chain's statistics come after its results.
    std::ranges::stable_sort(stored, std::greater(), usualElementsOf);
    if (!hasChain(gather(value)) && !isAlike)
      return false;
    if (llvm::any_of(stored, [&](Value one) {
          return !suit(one, stored.front()) &&
                 usualElementsOf(one) == usualElementsOf(stored.front());
        }))
      return false;
    Part joined = gather(stored);
    // Staying apart meets any objection, also one to a stored value.
    if (fullness(joined) > 2 || needs(joined, target) || bypassesStore(stored, joined.ops) ||
        findObjection(
            graphOf(stored), [](Value) { return false; }, mayEconomise) ||
        (hasChain(joined) && rankChain(graphOf(stored)).empty()))
      return false;
    part = std::move(joined);
    partOf[value] = target;
    return true;
  }

  /// Gives each stored value a part: that of one with which it shares a reduction or a pass over
  /// memory or, if both are small, of one that it reads; else its own.
  void formParts() {
    parts.clear();
    partOf.clear();
    holders.clear();
    lastReader.clear();
    auto isComputed = [&](Value value) { return partOf.contains(value); };
    for (Operation &op : program.getBody()->without_terminator())
      for (Value value : op.getResults()) {
        if (!reasons.contains(value))
          continue;
        if (fuse::isFixed(&op)) {
          if (value == op.getResult(0))
            parts.push_back(gather(SmallVector<Value>(op.getResults())));
          partOf[value] = parts.size() - 1;
          continue;
        }
        Part own = gather(value);
        SetVector<size_t> relatives;
        for (Operation *fold : llvm::make_filter_range(own.ops, isFold))
          relatives.insert_range(holders[fold]);
        if (usualElementsOf(value) <= kSmallElements && llvm::none_of(own.ops, isFold))
          for (Value input : llvm::make_filter_range(own.inputs, isComputed)) {
            relatives.insert(partOf[input]);
            // The slices of one reduction's results go together.
            if (input.getDefiningOp<ReduceOp>() && usualElementsOf(input) > usualElementsOf(value))
              if (Value earlier = std::exchange(lastReader[input], value))
                relatives.insert(partOf[earlier]);
          }
        relatives.insert_range(neighboursOf(own));
        if (llvm::none_of(relatives, [&](size_t target) { return tryJoin(target, value); })) {
          partOf[value] = parts.size();
          parts.push_back(own);
        }
        for (Operation *fold : llvm::make_filter_range(own.ops, isFold))
          holders[fold].insert(partOf[value]);
      }
  }

  /// Whether the part `own` takes an extreme after `product` that the part `other`, or the caller,
  /// may compare with its elements. The two may round the product differently.
  bool exposesExtreme(Operation *product, size_t own, size_t other) const {
    return !needs(parts[own], other) && llvm::any_of(parts[own].ops, [&](Operation *op) {
      return product->isBeforeInBlock(op) && llvm::any_of(op->getResults(), isExtremum) &&
             !llvm::is_contained(parts[other].ops, op);
    });
  }

  bool exposesExtreme(Operation *fold, const SetVector<size_t> &users) const {
    return llvm::any_of(users, [&](size_t own) {
      return llvm::any_of(users, [&](size_t other) { return exposesExtreme(fold, own, other); });
    });
  }

  /// Whether computing a product in each of the parts `users` beats storing it.
  bool prefersRecomputing(ContractOp product, const SetVector<size_t> &users) {
    auto elements = [](Value value) { return usualElementsOf(skipViews(value)); };
    double terms = 1;
    for (int64_t axis : product.getAxes())
      terms *= static_cast<double>(program.getUsual(product.getTermShape()[axis]));
    double allowed = kTermsPerStoredElement * (program.getPrecision() == Precision::TF32   ? 2
                                               : program.getPrecision() == Precision::IEEE ? 0.3
                                                                                           : 1);
    return users.size() == 2 && terms <= allowed && elements(product) > kSmallElements &&
           elements(product.getLhs()) + elements(product.getRhs()) < elements(product) &&
           !exposesExtreme(product, users);
  }

  /// Stores what several parts would each compute at a cost. Returns whether there was any.
  bool storeSharedWork() {
    DenseSet<size_t> touched;
    for (auto &[fold, users] : llvm::reverse(holders)) {
      auto product = dyn_cast<ContractOp>(fold);
      const bool isHinted = isRecomputed(fold->getResult(0));
      if (users.size() < 2 || isInner(fold) || (product && prefersRecomputing(product, users)) ||
          (isHinted && !exposesExtreme(fold, users)) ||
          llvm::any_of(users, [&](size_t user) { return touched.contains(user); }))
        continue;
      touched.insert_range(users);
      // Follow the fold's value for as long as it has one user, which all the parts then share.
      Operation *last = fold;
      for (Operation *op = fold; op->hasOneUse() && !inMemory(op->use_begin()->get());) {
        op = *op->user_begin();
        if (!isa<ViewOp>(op) &&
            usualElementsOf(op->getResult(0)) > usualElementsOf(fold->getResult(0)))
          break;
        if (chainOf(op) || (!isHinted && isRecomputed(op->getResult(0))))
          break;
        if (!isa<ViewOp>(op) &&
            (last->getNumResults() > 1 || usualElementsOf(op->getResult(0)) <= kSmallElements ||
             usualBytesOf(op->getResult(0)) <= usualBytesOf(last->getResult(0)) || !mayEconomise()))
          last = op;
      }
      for (Value result : last->getResults())
        if (!result.use_empty())
          store(result,
                isHinted ? "one kernel takes its extreme, and another may round it differently"
                         : "several kernels need it, and storing it is cheaper than repeating it");
    }
    return !unreviewed.empty();
  }

  bool storeSharedReads() {
    for (Value value : findSharedReads(putInOrder(parts)))
      if (!inMemory(value) && mayEconomise()) {
        store(value, "several kernels would each read more to compute it");
        sharedReads.insert(value);
      }
    return !unreviewed.empty();
  }

  /// Has `users` compute the values of `part` for themselves, if that is faster.
  bool tryTakeBack(const Part &part, ArrayRef<Part *> users) {
    auto isProduct = llvm::IsaPred<ContractOp>;
    auto isSettled = [](const Part *one) { return isFixed(*one) || hasChain(*one); };
    if (isSettled(&part) || llvm::any_of(users, isSettled))
      return false;
    if (llvm::any_of(part.stored, [&](Value value) { return reasons.lookup(value).empty(); }) ||
        llvm::any_of(part.stored,
                     [&](Value value) { return isPinned(value) || sharedReads.contains(value); }) ||
        users.size() > (llvm::any_of(part.ops, isProduct) ? 1 : kMaxRepeaters))
      return false;
    if (constants.contains(part.stored.front()) && llvm::any_of(users, [&](const Part *user) {
          return !constants.contains(user->stored.front());
        }))
      return false;
    // Kernels that each find an extreme, or its elements, may round them differently.
    if (users.size() > 1 && llvm::any_of(part.ops, [](Operation *op) {
          return llvm::any_of(op->getResults(), isExtremum);
        }))
      return false;
    double saved = roughCycles(graphOf(part.stored));
    for (const Part *user : users)
      saved += roughCycles(graphOf(user->stored));
    const auto before = llvm::map_to_vector(part.stored, [&](Value value) {
      const auto entry = std::pair(value, reasons.lookup(value));
      reasons.erase(value);
      return entry;
    });
    const bool pays = llvm::all_of(users, [&](const Part *user) {
      if (fullness(gather(user->stored)) > 1)
        return false;
      const LoopGraph graph = graphOf(user->stored);
      return !findObjection(
                 graph, [](Value) { return false; }, [] { return true; }, /*allowsRepeats=*/true) &&
             (saved -= roughCycles(graph)) > 0;
    });
    if (!pays) {
      reasons.insert_range(before);
      return false;
    }
    for (Part *user : users)
      *user = gather(user->stored);
    return true;
  }

  /// `all`, which is in order, without the parts that do not pay.
  SmallVector<Part> takeBack(SmallVector<Part> all) {
    DenseMap<Value, SetVector<Part *>> readers;
    for (Part &part : all)
      for (Value input : part.inputs)
        readers[input].insert(&part);
    for (bool again = true; std::exchange(again, false);)
      for (Part &part : llvm::reverse(all)) {
        SetVector<Part *> users;
        for (Value value : part.stored)
          users.insert_range(readers[value]);
        if (users.empty() || !tryTakeBack(part, users.getArrayRef()))
          continue;
        for (Value input : part.inputs) {
          readers[input].remove(&part);
          for (Part *user : users)
            if (user->inputs.contains(input))
              readers[input].insert(user);
        }
        part = {};
        again = true;
      }
    llvm::erase_if(all, [](const Part &part) { return part.stored.empty(); });
    return all;
  }

  ProgramOp program;
  function_ref<bool()> mayEconomise;
  const DenseSet<Value> constants = findConstants(program);
  /// The stored values, each with why it is stored; a result needs no reason.
  DenseMap<Value, std::string> reasons;
  SmallVector<Value> unreviewed;
  DenseSet<Value> sharedReads;
  SmallVector<Part> parts;
  DenseMap<Value, size_t> partOf;
  /// For each tensor, the latest elementwise result that reads it.
  DenseMap<Value, Value> lastReader;
  /// The parts that compute each reduction or product.
  llvm::MapVector<Operation *, SetVector<size_t>> holders;
};

} // namespace

SmallVector<Part> partition(ProgramOp program, function_ref<bool()> mayEconomise) {
  return Partitioner(program, mayEconomise).run();
}

} // namespace fusec
