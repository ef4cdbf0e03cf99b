#include "Lowering/Fold.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;

/// Rounding errors grow with the length of a running sum, so a longer one is summed in parts.
constexpr int64_t kLongRun = 512;
/// A loop that is open sets its state aside in float64, after at most `kAsideTrips` trips and about
/// `kAsideRun` terms. So does one of `kLongRun` trips, if its state has few numbers.
constexpr int64_t kAsideTrips = 32, kAsideRun = 128, kMaxSetAside = 16;

Type stateTypeOf(const Evaluator &evaluator, const Node &node) {
  return evaluator.isRedoing && typeOf(node).isF32() && node.monoid().name == "sum"
             ? evaluator.thread.builder.getF64Type()
             : typeOf(node);
}

class Fold {
public:
  Fold(Evaluator &evaluator, const Node &node)
      : evaluator(evaluator), thread(evaluator.thread), variables(thread.variables), node(node),
        monoid(node.monoid()), type(stateTypeOf(evaluator, node)),
        kept(evaluator.registersOf(node)) {
    for (unsigned axis : node.folded)
      digits |= setOf(evaluator.placement[axis]);
    folded = variables.select(digits, {Level::Register});
    nest = llvm::to_vector(llvm::concat<const unsigned>(folded, kept));
    masks = variables.place(node.bounds, evaluator.placement);
    llvm::append_range(masks, variables.holes(setOf(node.folded), evaluator.placement));
    // The terms of one vector often exist together, and then one test serves them all.
    for (Bound &mask : masks)
      for (unsigned digit : folded)
        if (!mayEndWithin(variables, mask, digit))
          mask.index =
              variables.simplify(mask.index.replace(variables[digit], variables.constant(0)));
  }

  Held run() {
    const SmallVector<unsigned> loops = variables.select(digits, {Level::Pass, Level::Serial});
    if (loops.empty())
      return runOnce();
    llvm::erase_if(masks, [&](const Bound &mask) {
      if (!variables.withinBlock(setOf(mask.index)).empty())
        return false;
      tripMasks.push_back(mask);
      return true;
    });
    const Held state = open();
    accumulate(loops, state, true);
    close(state);
    return state;
  }

  /// Folds only the terms that the block has at hand.
  Held runOnce() {
    prepareTerms();
    const Held state = open();
    const bool isShared = sweeps() && !folded.empty();
    isShared ? sweep(state, true) : takeTerms(state, true);
    close(state, isShared);
    return state;
  }

  // For loops that the caller writes: before them, in each trip, and after them.

  Held open() {
    SmallVector<StringRef> axes = llvm::map_to_vector(
        node.folded, [&](unsigned axis) -> StringRef { return variables.graph.axes[axis].name; });
    thread.comment(llvm::formatv("The {0} over {1}.", isProduct() ? "sum of products" : monoid.name,
                                 axes.empty() ? "one element" : llvm::join(axes, ", ")));
    return start("", type);
  }
  void take(const Held &state) {
    if (monoid.join.empty() || termsOf(variables.carriedLoops()) >= kLongRun)
      takeStep({}, state);
    else
      takeTerms(state, false);
  }
  void close(const Held &state, bool hasJoinedLanes = false) {
    if (!hasJoinedLanes)
      acrossLanes([&](Value lanes) { joinLane(state, lanes); });
    acrossWarps(state);
    acrossBlocks(state);
  }

private:
  bool isProduct() const { return node.kind == Node::Kind::Contract; }
  bool takesStates() const { return !isProduct() && node.operands.size() > 1; }
  bool sweeps() const { return !monoid.sweeps.empty() && !takesStates(); }

  static Type heldType(const Held &state) {
    return cast<MemRefType>(state.parts.front().getType()).getElementType();
  }

  void reset(const Held &state) {
    for (auto [part, identity] : llvm::zip(state.parts, monoid.identity))
      thread.store(thread.real(identity, heldType(state)), part, state.subscripts);
  }

  Held start(StringRef suffix, Type held) {
    SmallVector<std::string> names;
    for (unsigned component = 0; component < monoid.components.size(); ++component)
      names.push_back(nameOf(node, component) + suffix.str());
    Held state = evaluator.declare(names, kept, held);
    if (llvm::all_of(monoid.identity, [](double value) { return value == 0; }))
      for (Value part : state.parts)
        part.getDefiningOp<kernel::ArrayOp>().setZeroed(true);
    else
      thread.loop(kept, [&] { reset(state); });
    return state;
  }

  SmallVector<Value> read(const Held &state) {
    return llvm::map_to_vector(state.parts,
                               [&](Value part) { return thread.load(part, state.subscripts); });
  }

  /// Calls `function` of the device library on the state, by reference, and `others`.
  void update(StringRef function, const Held &state, ValueRange others) {
    SmallVector<Value> inputs = llvm::map_to_vector(
        state.parts, [&](Value part) { return thread.slice(part, state.subscripts); });
    llvm::append_range(inputs, others);
    thread.call(function, inputs);
  }

  /// Takes in another state, or one element.
  void join(const Held &state, ValueRange given) {
    const SmallVector<Value> others = llvm::map_to_vector(
        given, [&](Value other) { return thread.convert(other, heldType(state)); });
    if (monoid.join.empty()) {
      update(others.size() == 1 ? monoid.deviceAdd : monoid.deviceMerge, state, others);
      return;
    }
    for (auto [part, other] : llvm::zip_equal(state.parts, others))
      thread.store(evaluator.apply(*findScalarFunction(monoid.join),
                                   {thread.load(part, state.subscripts), other}),
                   part, state.subscripts);
  }

  void prepareTerms() {
    int64_t limit = evaluator.maxHoisted;
    if (isProduct())
      evaluator.maxHoisted = maxHoistedOperand(!node.bounds.empty());
    for (Ref operand : node.operands)
      if (sweeps() && !folded.empty())
        evaluator.hold(*operand.node);
      else
        evaluator.prepare(*operand.node, nest);
    evaluator.maxHoisted = limit;
  }

  void forEachTerm(const Held &state, function_ref<void(ValueRange)> take) {
    thread.loop(nest, [&] {
      SmallVector<Value> term =
          llvm::map_to_vector(node.operands, [&](Ref ref) { return evaluator.element(ref, type); });
      if (isProduct())
        term = {thread.apply("*", term)};
      Value exists = thread.holds(masks);
      if (isProduct() || !exists) {
        thread.when(exists, [&] { take(term); });
      } else if (!monoid.join.empty()) {
        for (auto [value, identity] : llvm::zip(term, monoid.identity))
          value = thread.orElse(exists, value, identity);
        take(term);
      } else {
        // A state of several parts takes in every term, and forgets those that do not exist.
        exists.setLoc(thread.named("exists"));
        SmallVector<Value> before = read(state);
        for (auto [value, component] : llvm::zip(
                 before, llvm::concat<const StringLiteral>(monoid.components, monoid.scratch)))
          value.setLoc(thread.named("old_" + component));
        take(term);
        for (auto [part, after, old] : llvm::zip(state.parts, read(state), before))
          thread.store(arith::SelectOp::create(thread.builder, thread.named(), exists, after, old),
                       part, state.subscripts);
      }
    });
  }

  void takeTerms(const Held &state, bool isEmpty) {
    prepareTerms();
    if (!isEmpty || !sweeps() || folded.empty()) {
      forEachTerm(state, [&](ValueRange term) { join(state, term); });
      return;
    }
    sweep(state, false);
  }

  /// Fills an empty state in sweeps. If the lanes share them, each join takes one instruction.
  void sweep(Held state, bool isShared) {
    for (StringRef name : monoid.scratch) {
      const Value part = evaluator.declare(name.str(), kept, type).parts.front();
      part.getDefiningOp<kernel::ArrayOp>().setZeroed(true);
      state.parts.push_back(part);
    }
    for (const Monoid::Sweep &pass : monoid.sweeps) {
      forEachTerm(state, [&](ValueRange term) { update(pass.gather, state, term); });
      if (isShared)
        acrossLanes([&](Value lanes) { shareSweep(pass, state, lanes); });
      if (!pass.finish.empty())
        thread.loop(kept, [&] { update(pass.finish, state, {}); });
    }
  }

  void shareSweep(const Monoid::Sweep &pass, const Held &state, Value lanes) {
    for (unsigned component : pass.gathered) {
      const Value part = state.parts[component], own = thread.load(part, state.subscripts);
      const Value other = thread.swap(thread.load(part, state.subscripts), lanes);
      thread.store(evaluator.apply(*findScalarFunction(pass.join), {own, other}), part,
                   state.subscripts);
    }
  }

  /// Whether rounding errors can pile up in the state.
  bool rounds() const {
    return type.isF32() &&
           (monoid.join.empty() ? monoid.name != "extremes"
                                : findScalarFunction(monoid.join)->linearity != Linearity::None);
  }

  /// How many terms the loops `inner` take in, where open sizes count as long.
  int64_t termsOf(ArrayRef<unsigned> inner) const {
    return fuse::asConstant(variables.total(inner) * variables.total(folded)).value_or(kLongRun);
  }

  /// Whether the terms of the loops `inner` are better gathered in a state of their own.
  bool needsOwnState(ArrayRef<unsigned> inner) const {
    if (inner.empty())
      return (rounds() || monoid.join.empty()) && !isProduct() && !folded.empty();
    return rounds() && termsOf(inner) >= kLongRun;
  }

  bool setsAside(unsigned step) const {
    const std::optional<int64_t> trips = fuse::asConstant(variables.extents[step]);
    return rounds() &&
           (!trips || (*trips >= kLongRun &&
                       variables.fixedTotal(kept) * std::ssize(monoid.components) <= kMaxSetAside));
  }

  void breakIfLost(const Held &state) {
    const Value isLost = thread.array("is_lost", {}, false, thread.builder.getI1Type());
    thread.store(thread.truth(true), isLost);
    thread.loop(kept, [&] {
      for (Value part : read(state))
        thread.store(
            arith::AndIOp::create(thread.builder, thread.named(), thread.load(isLost),
                                  thread.apply("isNaN", part, {}, thread.builder.getI1Type())),
            isLost);
    });
    thread.when(thread.load(isLost),
                [&] { kernel::BreakOp::create(thread.builder, thread.named()); });
  }

  void accumulate(ArrayRef<unsigned> loops, const Held &state, bool isEmpty) {
    if (loops.empty()) {
      takeTerms(state, isEmpty);
      return;
    }
    const unsigned step = loops.front();
    auto trip = [&] {
      thread.when(loops.size() == 1 ? thread.holds(tripMasks) : Value(),
                  [&] { takeStep(loops.drop_front(), state); });
      if (evaluator.isRedoing && !type.isInteger())
        breakIfLost(state);
    };
    if (!setsAside(step)) {
      thread.loop(step, trip);
      return;
    }
    const int64_t terms = needsOwnState(loops.drop_front()) ? 1 : termsOf(loops.drop_front());
    const auto trips = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
        std::clamp<int64_t>(kAsideRun / std::max<int64_t>(terms, 1), 1, kAsideTrips)));
    Held earlier = start("_earlier", thread.builder.getF64Type());
    thread.loop(step, [&] {
      trip();
      Bound isDue{(variables[step] + 1) % trips, variables.constant(1)};
      thread.when(thread.holds(isDue), [&] {
        thread.loop(kept, [&] {
          join(earlier, read(state));
          reset(state);
        });
      });
    });
    thread.loop(kept, [&] { join(state, read(earlier)); });
  }

  void takeStep(ArrayRef<unsigned> inner, const Held &state) {
    if (!needsOwnState(inner)) {
      accumulate(inner, state, false);
      return;
    }
    if (inner.empty())
      prepareTerms();
    Held part = start("_part", type);
    accumulate(inner, part, true);
    thread.loop(kept, [&] { join(state, read(part)); });
  }

  /// Calls `join` with the distance of each step of a butterfly over the folded lanes.
  void acrossLanes(function_ref<void(Value lanes)> join) {
    // The bits of a lane's number that the folded axes take, in runs.
    struct Run {
      int64_t distance, bits;
    };
    SmallVector<Run> runs;
    int64_t distance = 1;
    for (unsigned digit : variables.schedule.at(Level::Lane)) {
      if (digits.test(digit) && variables.sizeOf(digit) > 1) {
        if (runs.empty() || runs.back().distance << runs.back().bits != distance)
          runs.push_back({distance, 0});
        runs.back().bits += llvm::Log2_64(variables.sizeOf(digit));
      }
      distance *= variables.sizeOf(digit);
    }
    if (runs.empty())
      return;
    thread.comment("Join the lanes.");
    thread.loop(kept, [&] {
      for (Run run : runs) {
        unsigned bit = variables.add("bit", run.bits, Level::Register);
        thread.loop(bit, [&] {
          Value lanes = thread.integer(run.distance);
          if (run.bits > 1)
            lanes = arith::ShLIOp::create(thread.builder, thread.named(), lanes,
                                          thread.index(variables[bit]));
          join(lanes);
        });
      }
    });
  }

  /// Takes in the state of the lane whose number differs in the bits of `lanes`.
  void joinLane(const Held &state, Value lanes) {
    SmallVector<Value> others = read(state);
    if (others.size() > 1 && lanes.getDefiningOp<arith::ShLIOp>())
      lanes.setLoc(thread.named("distance"));
    for (auto [component, value] : llvm::enumerate(others)) {
      value = thread.swap(value, lanes);
      if (others.size() > 1)
        value.setLoc(thread.named("other_" + nameOf(node, component)));
    }
    join(state, others);
  }

  /// The digits that tell a block's states apart, with the lanes fastest.
  SmallVector<unsigned> slotDigits() {
    SmallVector<unsigned> slot = variables.withinBlock(evaluator.variablesOf(node));
    std::ranges::stable_partition(slot,
                                  [&](unsigned v) { return variables.levels[v] == Level::Lane; });
    return slot;
  }

  /// Shared memory for the states of each value of `members`.
  Value declareStates(StringRef name, const Held &state, ArrayRef<unsigned> members, bool scratch) {
    return thread.shared(name,
                         {std::ssize(state.parts), variables.fixedTotal(members),
                          variables.fixedTotal(slotDigits())},
                         type, scratch);
  }

  SmallVector<AffineExpr> placeOf(size_t component, AffineExpr member) {
    return {variables.constant(static_cast<int64_t>(component)), member,
            variables.count(slotDigits())};
  }

  /// One thread of the block calls `post` on each component of each state, with its place.
  void postAll(const Held &state, ArrayRef<unsigned> members,
               function_ref<void(Value, ArrayRef<AffineExpr>)> post) {
    const IndexSet used =
        setOf(slotDigits()) | setOf(members) | setOf(variables.schedule.at(Level::Rank));
    thread.when(thread.holds(variables.firstCopy(used)), [&] {
      thread.loop(kept, [&] {
        for (auto [component, value] : llvm::enumerate(read(state)))
          post(value, placeOf(component, variables.count(members)));
      });
    });
  }

  /// Replaces the state by the join of `states`. Every thread joins them in the same order, and so
  /// gets the same bits.
  void joinAll(const Held &state, Value states, unsigned member) {
    thread.loop(kept, [&] {
      reset(state);
      thread.loop(member, [&] {
        join(state, llvm::map_to_vector(llvm::seq(state.parts.size()), [&](size_t component) {
               return thread.load(states, placeOf(component, variables[member]));
             }));
      });
    });
  }

  void acrossWarps(const Held &state) {
    const SmallVector<unsigned> warps = variables.select(digits, {Level::Warp});
    if (warps.empty())
      return;
    thread.comment("Join the warps.");
    Value exchange = declareStates("exchange", state, warps, true);
    postAll(state, warps,
            [&](Value value, ArrayRef<AffineExpr> place) { thread.store(value, exchange, place); });
    thread.sync();
    joinAll(state, exchange, variables.add("warp", variables.fixedTotal(warps), Level::Register));
    thread.sync();
  }

  /// Each block sends its states to all that share them. No rolled loop repeats this, so the inbox
  /// and its barrier are used once.
  void acrossBlocks(const Held &state) {
    const SmallVector<unsigned> ranks = variables.select(digits, {Level::Rank});
    if (ranks.empty())
      return;
    thread.comment("Join the blocks of the cluster.");
    Value inbox = declareStates("inbox", state, ranks, false);
    Value barrier =
        thread.slice(thread.shared("arrived", 1, thread.builder.getIntegerType(64, false)),
                     variables.constant(0));
    thread.when(thread.holds(Bound{variables[thread.number], variables.constant(1)}), [&] {
      thread.call("barrierInit", {barrier, thread.integer(1)});
      thread.call("barrierExpect",
                  {barrier, thread.integer(fuse::registerBytesOf(node.value) *
                                           cast<MemRefType>(inbox.getType()).getNumElements())});
    });
    thread.call("publishBarriers");
    const unsigned other = variables.add("other", variables.fixedTotal(ranks), Level::Register);
    const AffineExpr rank = variables.count(variables.schedule.at(Level::Rank))
                                .replace(variables.spell(ranks, variables[other]));
    postAll(state, ranks, [&](Value value, ArrayRef<AffineExpr> place) {
      thread.loop(other, [&] {
        thread.call(type.isF32() ? "sendToBlock" : "sendWordsToBlock",
                    {thread.slice(inbox, place), value, barrier, thread.narrow(rank)});
      });
    });
    thread.call("barrierWaitForBlocks", {barrier, thread.integer(0)});
    joinAll(state, inbox, other);
  }

  Evaluator &evaluator;
  Thread &thread;
  Variables &variables;
  const Node &node;
  const Monoid &monoid;
  const Type type;
  /// The digits of the folded axes.
  IndexSet digits;
  /// Register variables: of the result, of the folded axes, and both.
  SmallVector<unsigned> kept, folded, nest;
  /// Which terms exist, and which trips of the innermost loop have any for the block.
  SmallVector<Bound> masks, tripMasks;
};

} // namespace

Held fold(Evaluator &evaluator, const Node &node) { return Fold(evaluator, node).run(); }

SmallVector<Held> foldSummaries(Evaluator &evaluator,
                                function_ref<void(function_ref<void()>)> walk) {
  const Variables &variables = evaluator.thread.variables;
  std::deque<Fold> folds;
  for (const Node *node : variables.graph.summaryNodes())
    folds.emplace_back(evaluator, *node);
  SmallVector<Held> states;
  if (variables.carriedLoops().empty()) {
    walk([&] { states = llvm::map_to_vector(folds, std::mem_fn(&Fold::runOnce)); });
    return states;
  }
  states = llvm::map_to_vector(folds, std::mem_fn(&Fold::open));
  walk([&] {
    for (auto [one, state] : llvm::zip(folds, states))
      one.take(state);
  });
  for (auto [one, state] : llvm::zip(folds, states))
    one.close(state);
  return states;
}

} // namespace fusec::lowering
