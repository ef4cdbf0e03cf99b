// The kernels of a scatter. Loops/ScatterLayout.h says how they divide the work.

#include "Loops/ScatterLayout.h"
#include "Lowering/FixedGroups.h"
#include "Scalar/Integers.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using arith::CmpIPredicate;
using fuse::Level;
using Slots = ScatterLayout::Slots;

/// The results of runs that a thread has in flight.
constexpr int64_t kRunsInFlight = 4;

/// `count` items from `first`, both of which are `int`s.
struct Span {
  Value first, count;
};

/// A product of several floats counts its powers of two apart, in one 64-bit word.
Type stateTypeOf(fuse::ScatterOp op) {
  const Type type = fuse::registerTypeOf(op);
  return op.getMonoid() == "product" && type.isF32() && !op.getDistinct()
             ? IntegerType::get(op.getContext(), 64)
             : type;
}

/// One kernel, each of whose teams takes one of `slots`.
class ScatterKernel {
public:
  /// `runs` has the results of each level of runs.
  ScatterKernel(FixedGroup &group, fuse::ScatterOp op, const ScatterLayout &layout,
                ArrayRef<Memory> runs, const Twine &name, const Twine &summary)
      : group(group), op(op), layout(layout), runs(runs), variables(group.graph, {}),
        thread(group.program, name, summary, variables, ScatterLayout::kThreads),
        type(fuse::registerTypeOf(op)), stateType(stateTypeOf(op)),
        word(thread.builder.getI32Type()),
        term(variables.add("term", op.countTerms(), Level::Lane)) {}

  /// Folds each run of the last of `runs` that lies within one segment.
  void foldRuns() {
    bind("run", runs.back().type.getShape().front());
    int64_t span = 1;
    for (size_t level = 0; level < runs.size(); ++level)
      span *= layout.run;
    const Value isWhole = named("is_whole", compare(CmpIPredicate::eq, key(0, slot * span),
                                                    key(0, slot * span + span - 1)));
    start();
    fold(runs.size() - 1,
         {named("first", thread.narrow(slot * layout.run)),
          named("count", arith::SelectOp::create(thread.builder, thread.named(), isWhole,
                                                 thread.integer(layout.run), thread.integer(0)))});
    joinSharers();
    thread.when(isWhole, [&] {
      storeEach(thread, runs.back(), positionOf(accessOfRun(runs.back(), slot), op.getContext()),
                exists, registers, [&] { return thread.load(state, subscript); });
    });
  }

  void foldSegments() {
    const bool byPlaces = layout.kind == Slots::Places;
    bind(byPlaces ? "place" : "item", layout.slots);
    const Value first = named("first", byPlaces ? key(2, slot) : thread.narrow(slot));
    const Value end = byPlaces ? key(2, slot + 1) : onSorted("endOfSegment", word);
    const Value count = named("count", arithmetic<arith::SubIOp>(end, first));
    start();
    Span span{first, count};
    for (size_t level = 0; level < runs.size(); ++level) {
      const Value whole =
          named("runs", thread.apply("countRuns", {span.first, span.count}, layout.run, word));
      const Value inRuns = arithmetic<arith::MulIOp>(whole, thread.integer(layout.run));
      fold(level, {span.first, named("loose", arithmetic<arith::SubIOp>(span.count, inRuns))},
           whole);
      span = {named("first_run", thread.apply("firstRun", span.first, layout.run, word)), whole};
    }
    fold(runs.size(), span);
    joinSharers();
    thread.when(op.getBase() ? compare(CmpIPredicate::sgt, count, thread.integer(0)) : Value(),
                [&] {
                  store(byPlaces ? slot : definePlace(key(0, slot)),
                        [&] { return thread.load(state, subscript); });
                });
  }

  /// Stores each term that no other has to meet.
  void writeTerms() {
    const bool isDistinct = layout.kind == Slots::Distinct;
    bind(isDistinct ? "term" : "item", layout.slots);
    thread.bind(term, isDistinct ? thread.index(slot) : named("term", key(1, slot)));
    AffineExpr place;
    if (isDistinct) {
      const Ref keys = group.graph.stores.back().source;
      evaluator->prepare(*keys.node, {});
      const Type wide = thread.builder.getI64Type();
      place = definePlace(thread.apply(
          "insideOrZero",
          {evaluator->element(keys, wide), thread.convert(thread.index(op.countPlaces()), wide)},
          {}, wide));
      exists.push_back({op.countTerms() - 1 - slot, op.countPlaces()});
    } else {
      place = definePlace(key(0, slot));
    }
    thread.when(isDistinct ? Value() : onSorted("endsSegment", thread.builder.getI1Type()), [&] {
      evaluator->prepare(*terms().node, registers);
      store(place, [&] { return evaluator->element(terms(), type); });
    });
  }

private:
  Ref terms() const { return group.graph.stores.front().source; }

  Value named(StringRef name, Value value) {
    if (Operation *defining = value.getDefiningOp(); !isa<NameLoc>(value.getLoc()))
      defining->setLoc(thread.named(name));
    return value;
  }

  template <class Op>
  Value arithmetic(Value left, Value right) {
    return Op::create(thread.builder, thread.named(), left, right);
  }

  Value compare(CmpIPredicate predicate, Value left, Value right) {
    return arith::CmpIOp::create(thread.builder, thread.named(), predicate, left, right);
  }

  /// An element of the sorted keys, their order or their starts.
  Value key(unsigned which, AffineExpr position) {
    return thread.load(thread.argument(group.inputs.at(op.getKeys()[which])), position);
  }

  Value onSorted(StringRef function, Type result) {
    return thread.apply(function,
                        {thread.argument(group.inputs.at(op.getKeys().front())),
                         thread.narrow(op.countTerms()), thread.narrow(slot)},
                        {}, result);
  }

  /// Gives the thread its slot, and its elements of the row.
  void bind(StringRef name, AffineExpr slots) {
    const unsigned lane = variables.add("lane", layout.lanes, Level::Lane);
    sharer = variables.add("sharer", layout.sharers, Level::Lane);
    const unsigned team = variables.add("team", layout.teams(), Level::Lane);
    const unsigned part = variables.add(
        "row_block", fuse::simplify(layout.vectors.ceilDiv(layout.lanes)), Level::Grid);
    const unsigned block =
        variables.add(name + "_block", fuse::simplify(slots.ceilDiv(layout.teams())), Level::Grid);
    thread.bindGrid(layout.isAdjacent ? SmallVector{part, block} : SmallVector{block, part});
    thread.bindDigits({lane, sharer, team}, variables[thread.number]);
    exists = {{variables[block] * layout.teams() + variables[team], slots},
              {variables[part] * layout.lanes + variables[lane], layout.vectors},
              {variables[sharer], variables.constant(1)}};
    slot = defineClamped(thread, name, exists[0].index, slots);
    const AffineExpr vector = defineClamped(thread, "vector", exists[1].index, layout.vectors);

    const unsigned element = variables.add("i", layout.width, Level::Register);
    subscript = variables.simplify(variables[element]);
    if (layout.width > 1)
      registers.push_back(element);
    column = variables.simplify(vector * layout.width + subscript);
    const ArrayRef<AffineExpr> shape = op.getTerms().getType().getShape();
    index.assign(shape.size(), variables[term]);
    SmallVector<unsigned> digits;
    for (size_t axis = shape.size() - 1; axis > 0; --axis) {
      const int64_t width = digits.empty() ? layout.width : 1;
      digits.push_back(variables.add(digits.empty() ? "col" : "row",
                                     fuse::simplify(shape[axis].floorDiv(width)), Level::Serial));
      index[axis] = variables[digits.back()] * width + (width > 1 ? subscript : subscript * 0);
    }
    thread.bindDigits(digits, vector);
    evaluator.emplace(thread, group.inputs, group.place(variables, index));
  }

  AffineExpr definePlace(Value key) {
    const AffineExpr places = op.countPlaces();
    const fuse::Interval range = fuse::rangeOf(places, {});
    // Even 0 lies outside an empty axis.
    const unsigned place =
        thread.define("place", range.low > 0 ? places : places + 1,
                      named("place", range.fitsInt32() ? thread.convert(key, word) : key));
    exists.push_back({variables[place], places});
    return variables[place];
  }

  Access accessOfRun(const Memory &memory, AffineExpr run) const {
    return {{run, memory.type.getShape()[0]}, {column, memory.type.getShape()[1]}};
  }

  Value toState(Value element) {
    return stateType == type ? element : thread.apply("packScaled", element, {}, stateType);
  }

  Value toElement(Value fold) {
    return stateType == type ? fold : thread.apply("unpackScaled", fold, {}, type);
  }

  Value identity() {
    const double empty = findMonoid(op.getMonoid())->identity.front();
    return type.isInteger() ? thread.integer(saturateTo(fuse::elementTypeOf(op.getType()), empty),
                                             type.getIntOrFloatBitWidth())
                            : toState(thread.real(empty, type));
  }

  Value join(Value left, Value right) {
    if (stateType != type)
      return thread.apply("multiplyScaled", {left, right}, {}, stateType);
    return evaluator->apply(*findScalarFunction(findMonoid(op.getMonoid())->join), {left, right});
  }

  void start() {
    state = thread.array(op.getMonoid() + "_so_far", layout.width, false, stateType);
    thread.loop(registers, [&] { thread.store(identity(), state, subscript); });
  }

  void takeIn(Value value) {
    thread.store(join(thread.load(state, subscript), value), state, subscript);
  }

  /// Takes in the sharer's part of `span`, which counts terms at level 0, and runs above that. With
  /// `skipped`, the items lie before and after so many aligned runs.
  void fold(size_t level, Span span, Value skipped = {}) {
    thread.comment(llvm::formatv("Take in the {0}{1}.", skipped ? "loose " : "",
                                 level == 0
                                     ? std::string("terms")
                                     : "results of the runs of level " + std::to_string(level)));
    const int64_t unroll = level == 0 ? layout.unroll : kRunsInFlight;
    const unsigned trip = variables.add("next", INT32_MAX - layout.run, Level::Serial);
    const unsigned turn = variables.add("turn", unroll, Level::Register);
    auto number = [&] { return thread.narrow(variables[trip] + variables[turn] * layout.sharers); };
    // A turn past the end repeats the last item, so that no load needs a branch.
    auto item = [&] {
      const Value last = arithmetic<arith::SubIOp>(span.count, thread.integer(1));
      const Value inside = arithmetic<arith::MinSIOp>(number(), last);
      return skipped ? thread.apply("looseItem", {span.first, skipped, inside}, layout.run, word)
                     : arithmetic<arith::AddIOp>(span.first, inside);
    };
    auto takeEach = [&](function_ref<Value()> element) {
      thread.loop(registers, [&] {
        const Value value = element();
        takeIn(arith::SelectOp::create(
            thread.builder, thread.named(), compare(CmpIPredicate::slt, number(), span.count),
            value.getDefiningOp<kernel::LoadOp>() ? value : named("value", value), identity()));
      });
    };
    thread.loop(
        trip, thread.index(variables[sharer]), thread.integer(unroll * layout.sharers), [&] {
          cast<scf::ForOp>(thread.block()->getParentOp()).setUpperBound(span.count);
          if (level == 0)
            return foldTerms(turn, item, takeEach);
          const Memory &memory = runs[level - 1];
          thread.loop(turn, [&] {
            const unsigned run =
                thread.define("run", memory.type.getShape()[0], named("run", item()));
            const Held held = loadHeld(thread, memory, accessOfRun(memory, variables[run]), 0);
            takeEach([&] { return thread.load(held.parts.front(), held.subscripts); });
          });
        });
  }

  /// A check is a branch, which no load passes. So each has loops of its own, before the terms.
  void foldTerms(unsigned turn, function_ref<Value()> item,
                 function_ref<void(function_ref<Value()>)> takeEach) {
    const Held order = evaluator->declare(std::string("terms"), turn, word);
    thread.loop(turn, [&] {
      thread.store(key(1, variables[thread.define("item", op.countTerms(), item())]),
                   order.parts.front(), order.subscripts);
    });
    SmallVector<std::pair<const Node *, Held>> ready;
    auto forEachTurn = [&](Thread::Body body) {
      thread.loop(turn, [&] {
        thread.bind(term, thread.load(order.parts.front(), order.subscripts));
        for (const auto &[node, held] : ready)
          evaluator->assume(*node, held);
        body();
      });
    };
    for (const Node &check : group.graph.nodes) {
      if (check.kind != Node::Kind::Check || !evaluator->registersOf(check).empty())
        continue;
      for (const Node *node : {check.operands.front().node, &check}) {
        if (!evaluator->variablesOf(*node).test(term) ||
            llvm::is_contained(llvm::make_first_range(ready), node))
          continue;
        const Held held = evaluator->declare(std::string(node == &check ? "checked" : "unchecked"),
                                             turn, typeOf(*node));
        forEachTurn([&] {
          evaluator->prepare(*node, {});
          thread.store(evaluator->element({node}), held.parts.front(), held.subscripts);
        });
        ready.emplace_back(node, held);
      }
    }
    forEachTurn([&] {
      evaluator->prepare(*terms().node, registers);
      takeEach([&] { return toState(evaluator->element(terms(), type)); });
    });
  }

  void joinSharers() {
    if (layout.sharers > 1)
      thread.comment("Join the sharers' results.");
    for (int64_t distance = 1; distance < layout.sharers; distance *= 2)
      thread.loop(registers, [&] {
        takeIn(named("other", thread.swap(thread.load(state, subscript),
                                          thread.integer(distance * layout.lanes))));
      });
  }

  /// Folds `element` into the base at `place`, or without a base stores it there.
  void store(AffineExpr place, function_ref<Value()> element) {
    Memory result = group.memories.at(group.op.getResult(0));
    result.updated = true;
    SmallVector<AffineExpr> placed = index;
    placed.front() = place;
    const AffineExpr position = variables.place(
        fuse::linearize(op.getIndex().getResults(), op.getType().getShape(), op.getContext()),
        placed);
    thread.comment("Store " + result.name + ".");
    thread.when(thread.holds(exists), [&] {
      if (!op.getBase() || op.getMonoid() == "last")
        return storeEach(thread, result, position, {}, registers,
                         [&] { return toElement(element()); });
      const Held old =
          loadHeld(thread, result, {{position, fuse::simplify(op.getType().getNumElements())}}, 0);
      storeEach(thread, result, position, {}, registers, [&] {
        return toElement(join(toState(thread.load(old.parts.front(), old.subscripts)), element()));
      });
    });
  }

  FixedGroup &group;
  fuse::ScatterOp op;
  const ScatterLayout &layout;
  ArrayRef<Memory> runs;
  Variables variables;
  Thread thread;
  std::optional<Evaluator> evaluator;
  /// In registers: an element, a fold of elements, and a key.
  const Type type, stateType, word;
  const unsigned term;
  unsigned sharer = 0;
  /// The thread stores only where these hold.
  SmallVector<Bound> exists;
  /// Its slot; and of its current element, the place in its vector and in the row.
  AffineExpr slot, subscript, column;
  /// That element's index among the terms.
  SmallVector<AffineExpr> index;
  SmallVector<unsigned, 1> registers;
  Value state;
};

} // namespace

void lowerScatter(FixedGroup &group, fuse::ScatterOp op) {
  const ScatterLayout layout(op);
  const StringRef name = group.op.getName();
  if (layout.kind == Slots::Distinct || layout.kind == Slots::Last)
    return ScatterKernel(group, op, layout, {}, name,
                         layout.kind == Slots::Last
                             ? "Writes the last term of each key to its place."
                             : "Writes each term to its place, and touches no other.")
        .writeTerms();
  SmallVector<Memory> runs;
  AffineExpr count = op.countTerms();
  for (int64_t level = 1; level <= layout.levels; ++level) {
    count = fuse::simplify(count.floorDiv(layout.run));
    const std::string own = (name + "_runs" + (level == 1 ? "" : std::to_string(level))).str();
    runs.push_back(group.memories.allocateForGroup(
        own + "_folded",
        fuse::TensorType::get({count, fuse::simplify(layout.vectors * layout.width)},
                              stateTypeOf(op))));
    ScatterKernel(group, op, layout, runs, own,
                  llvm::formatv("Takes the {0} of each run of {1} {2} that all have one key.",
                                op.getMonoid(), layout.run, level == 1 ? "sorted terms" : "runs"))
        .foldRuns();
  }
  ScatterKernel(
      group, op, layout, runs, name,
      llvm::formatv("Takes the {0} of each place's terms, in a fixed order.", op.getMonoid()))
      .foldSegments();
}

} // namespace fusec::lowering
