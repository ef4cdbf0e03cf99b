// Starts from the results, lets each pull in everything above it, and stores a value wherever the
// loop graph shows that this would go badly. Stored values that share work then share a kernel.
// Last, each store that later ones have made a loss is taken back.

#include "Grouping/Partition.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"
#include "Grouping/Chains.h"
#include "Grouping/Hints.h"
#include "Grouping/Objection.h"
#include "Grouping/Order.h"
#include "Grouping/Prepared.h"
#include "Grouping/Scatters.h"
#include "Grouping/SharedReads.h"
#include "Grouping/TakeBack.h"
#include "Loops/ChainCost.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace fusec {

using namespace fuse;

namespace {

/// Kernels over at most this many elements take no longer than their launch.
constexpr int64_t kSmallElements = 1 << 16;
/// Writing an element and reading it again takes about as long as this many multiply-adds on
/// tensor cores at full float32 accuracy, with the staging that goes with them.
constexpr double kTermsPerStoredElement = 100;

std::string whyApart(Operation *product) {
  const auto reason = product->getAttrOfType<StringAttr>(kUnchained);
  return reason ? reason.str() : "a kernel has one main loop, and its user has another";
}

/// Statistics come after the larger results.
SmallVector<Value> storedWith(const Part &part, ArrayRef<Value> values) {
  SmallVector<Value> stored = part.stored;
  llvm::append_range(stored, values);
  std::ranges::stable_sort(stored, std::greater(), usualElementsOf);
  return stored;
}

class Partitioner : Stores {
public:
  Partitioner(ProgramOp program, function_ref<bool()> mayEconomise)
      : Stores(program), program(program), mayEconomise(mayEconomise) {}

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
    SmallVector<Part> fewest = takeBack(*this, all);
    return fewest.size() < all.size() && mayEconomise() ? putInOrder(fewest) : all;
  }

private:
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
      if (takesTooMany(gather(op.getResult(0))))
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
    const Part &part = parts[target];
    return suit(part.stored.front(), value) &&
           countNodes(storedWith(part, value)) < countNodes(part.stored) + countNodes(value);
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

  /// The parts that reduce a tensor that `own` reads, to a smaller one that it reads too.
  SetVector<size_t> statisticsOf(const Part &own) const {
    const double elements = usualElementsOf(own.stored.front());
    auto isShared = [&](Value input) {
      return usualElementsOf(input) >= elements && own.inputs.contains(input);
    };
    SetVector<size_t> found;
    for (Value input : own.inputs)
      if (const auto place = partOf.find(input);
          place != partOf.end() && usualElementsOf(input) < elements)
        if (const Part &part = parts[place->second]; !hasChain(part) &&
                                                     llvm::any_of(part.ops, isFold) &&
                                                     llvm::any_of(part.inputs, isShared))
          found.insert(place->second);
    return found;
  }

  /// Whether all are results, of which the first is large. The rest may be statistics of its rows.
  bool mayRide(ArrayRef<Value> stored) const {
    return usualElementsOf(stored.front()) > kSmallElements &&
           llvm::all_of(stored, [&](Value value) { return reasons.lookup(value).empty(); }) &&
           !graphOf(stored).riders.empty() && mayEconomise();
  }

  /// Whether one loop fits both, and beats a loop for each. Many sums leave room only for short
  /// steps.
  bool suitOneChain(const Part &part, ArrayRef<Value> values) const {
    auto cyclesOf = [&](ArrayRef<Value> stored) {
      const Ranking ranked = rankChain(graphOf(stored));
      return ranked.empty() ? HUGE_VAL : ranked.front().first;
    };
    return cyclesOf(storedWith(part, values)) < cyclesOf(part.stored) + cyclesOf(values);
  }

  bool tryJoin(size_t target, ArrayRef<Value> values) {
    Part &part = parts[target];
    const Value value = values.front();
    if (isFixed(part) || constants.contains(part.stored.front()) != constants.contains(value))
      return false;
    const SmallVector<Value> stored = storedWith(part, values);
    if (!llvm::all_of(values, [&](Value one) { return suit(part.stored.front(), one); })) {
      const bool isChain = hasChain(part);
      if (isChain != hasChain(gather(values)) || (!isChain && !mayRide(stored)))
        return false;
    }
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
        (hasChain(joined) && !suitOneChain(part, values)))
      return false;
    part = std::move(joined);
    for (Value one : values)
      partOf[one] = target;
    return true;
  }

  /// Moves all that the part of `other` stores to that of `value`, if one kernel suits both.
  void absorb(Value value, Value other) {
    const size_t target = partOf[value], gone = partOf[other];
    if (target == gone || isFixed(parts[gone]))
      return;
    const SmallVector<Value> moved = parts[gone].stored;
    // A way from one to the other through a third part then shows as a cycle.
    for (Value one : moved)
      partOf[one] = target;
    if (!tryJoin(target, moved)) {
      for (Value one : moved)
        partOf[one] = gone;
      return;
    }
    parts.erase(parts.begin() + gone);
    auto renumbered = [&](size_t number) {
      number = number == gone ? target : number;
      return number - (number > gone);
    };
    for (size_t &number : llvm::make_second_range(partOf))
      number = renumbered(number);
    for (SetVector<size_t> &users : llvm::make_second_range(holders))
      users = {llvm::from_range, llvm::map_range(users.takeVector(), renumbered)};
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
        const SetVector<size_t> neighbours = neighboursOf(own), statistics = statisticsOf(own);
        relatives.insert_range(neighbours);
        relatives.insert_range(statistics);
        if (llvm::none_of(relatives, [&](size_t target) { return tryJoin(target, value); })) {
          partOf[value] = parts.size();
          parts.push_back(own);
        } else if (statistics.contains(partOf[value])) {
          const auto others =
              llvm::map_to_vector(llvm::concat<const size_t>(statistics, neighbours),
                                  [&](size_t other) { return parts[other].stored.front(); });
          for (Value other : others)
            absorb(value, other);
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
    double allowed = kTermsPerStoredElement * (program.getPrecision() == Precision::TF32   ? 2
                                               : program.getPrecision() == Precision::IEEE ? 0.3
                                                                                           : 1);
    return users.size() == 2 && usualDepthOf(product) <= allowed &&
           elements(product) > kSmallElements &&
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
        settled.insert(value);
      }
    return !unreviewed.empty();
  }

  ProgramOp program;
  function_ref<bool()> mayEconomise;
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
