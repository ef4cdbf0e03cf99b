// The kernels of a scan. Loops/ScanLayout.h says how they divide the work.

#include "Loops/ScanLayout.h"
#include "Lowering/FixedGroups.h"
#include "Lowering/ScanState.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using arith::CmpIPredicate;
using fuse::Level;

using Subscripts = SmallVector<AffineExpr>;

/// A running sum of more tiles than this is carried in float64.
constexpr int64_t kMaxNarrowTrips = 64;

/// Of one row: two for each tile of a band, and two for the band's end.
AffineExpr slotWordsOf(const ScanLayout &layout) {
  return fuse::simplify(layout.parts().ceilDiv(layout.threads()) * (2 * layout.threads() + 2));
}

class ScanKernel {
public:
  ScanKernel(FixedGroup &group, fuse::ScanOp op, const ScanLayout &layout, const Twine &name,
             const Twine &summary)
      : group(group), op(op), layout(layout), variables(group.graph, {}),
        thread(group.program, name, summary, variables, layout.threads()), folder(thread, op) {}

  void takeTotals(ArrayRef<Memory> totals) {
    bind(op.getReversed());
    walk([&](auto take) { computeTerms(take); }, nullptr);
    for (size_t which : llvm::seq(totals.size()))
      storeEach(thread, totals[which], positionIn(layout.parts(), variables[part]), firstLane(),
                column, [&] { return folder.read(carry, {variables[column]})[which]; });
  }

  void scanTotals(ArrayRef<Memory> totals, ArrayRef<Memory> scanned) {
    bind(false);
    walk([&](auto take) { load(totals, layout.length, position, take); },
         [&](function_ref<State()> element) {
           for (size_t which : llvm::seq(scanned.size()))
             store(scanned[which], [&] { return element()[which]; });
         });
  }

  /// Has each block find the fold of the tiles before it through `zeroed`, which holds their slots
  /// and then a counter.
  void lookBackThrough(const Memory &zeroed) { slots = thread.argument(zeroed, true); }

  /// `scanned` has the fold up to the end of each part, if there are parts.
  void scanTerms(ArrayRef<Memory> scanned) {
    bind(op.getReversed());
    if (!scanned.empty())
      load(scanned, layout.parts(), variables[part] - 1, [&](function_ref<State()> element) {
        thread.loop(column, [&] { folder.write(element(), carry, {variables[column]}); });
      });
    walk([&](auto take) { computeTerms(take); },
         [&](function_ref<State()> element) {
           store(group.memories.at(group.op.getResult(0)),
                 [&] { return folder.finish(element()); });
         });
  }

private:
  /// Takes a function that gives the state at the current values of the register variables.
  using Taker = function_ref<void(function_ref<State()>)>;

  void bind(bool backward) {
    isReversed = backward;
    columnLane = variables.add("column_lane", layout.columnLanes, Level::Lane);
    lane = variables.add("lane", layout.lanes, Level::Lane);
    warp = variables.add("warp", layout.warps, Level::Warp);
    const unsigned team = variables.add("team", layout.teams(), Level::Lane);
    const unsigned columns = variables.add(
        "column_block", fuse::simplify(layout.vectors.ceilDiv(layout.columnLanes)), Level::Grid);
    part = variables.add("part", layout.parts(), Level::Grid);
    const unsigned rows = variables.add(
        "row_block", fuse::simplify(layout.rows.ceilDiv(layout.teams())), Level::Grid);
    if (slots)
      bindByTicket({columns, part, rows});
    else
      thread.bindGrid({columns, part, rows});
    thread.bindDigits({columnLane, lane, warp, team}, variables[thread.number]);
    exists = {{variables[rows] * layout.teams() + variables[team], layout.rows},
              {variables[columns] * layout.columnLanes + variables[columnLane], layout.vectors}};
    row = defineClamped(thread, "row", exists[0].index, layout.rows);
    vector = defineClamped(thread, "vector", exists[1].index, layout.vectors);

    column = variables.add("i", layout.width, Level::Register);
    step = variables.add("step", layout.steps, Level::Register);
    turn = variables.add("turn", layout.turns, Level::Register);
    trip =
        variables.add("trip",
                      layout.partLength > 0 ? variables.constant(layout.partLength / layout.tile())
                                            : fuse::simplify(layout.length.ceilDiv(layout.tile())),
                      Level::Serial);
    // Steps always run up through memory, which keeps vectors whole.
    position = variables.constant(0);
    for (unsigned digit : {part, trip, warp, turn, lane})
      position = position * variables.extents[digit] + inOrder(digit);
    position = variables.simplify(position * layout.steps + variables[step]);

    const bool isLong = folder.monoid == "sum" && folder.type.isF32() &&
                        fuse::rangeOf(variables.extents[trip], {}).high > kMaxNarrowTrips;
    carry = folder.declare("carry", layout.width, isLong ? thread.builder.getF64Type() : Type());
    thread.loop(column, [&] { folder.write(folder.identity(), carry, {variables[column]}); });
  }

  void bindByTicket(ArrayRef<unsigned> digits) {
    thread.func.setBlocksAttr(thread.builder.getAttr<kernel::SizeAttr>(variables.total(digits)));
    const Type word = thread.builder.getI32Type();
    Value ticket = thread
                       .call("takeTicket",
                             {thread.address(slots, layout.rows * slotWordsOf(layout)),
                              thread.shared("ticket", 1, word)},
                             {}, word)
                       .getResult();
    ticket.setLoc(thread.named("block"));
    thread.bindDigits(digits,
                      variables[thread.define("block", variables.constant(INT32_MAX), ticket)]);
  }

  /// `start` takes in the tiles before this one, whose fold is `total`.
  void lookBack(const State &start, const State &total) {
    const Subscripts own{variables.constant(0)};
    const Type wide = folder.type.isInteger() ? Type(thread.builder.getIntegerType(64, false))
                                              : thread.builder.getF64Type();
    Value earlier =
        thread
            .call("foldEarlierTiles",
                  {thread.address(slots, row * slotWordsOf(layout)), thread.index(variables[part]),
                   folder.read(total, own).front(), thread.shared("folds", layout.warps, wide)},
                  layout.threads(), folder.type)
            .getResult();
    earlier.setLoc(thread.named("earlier_tiles"));
    folder.write(folder.join({earlier}, folder.read(start, own)), start, own);
  }

  AffineExpr inOrder(unsigned digit) const {
    return isReversed ? variables.extents[digit] - 1 - variables[digit] : variables[digit];
  }

  /// The register variables that take more than one value.
  SmallVector<unsigned> registers() const {
    return llvm::filter_to_vector(SmallVector{turn, step, column},
                                  [&](unsigned digit) { return variables.sizeOf(digit) > 1; });
  }

  SmallVector<Bound> firstLane() const {
    SmallVector<Bound> bounds = exists;
    bounds.push_back({variables[lane], variables.constant(1)});
    bounds.push_back({variables[warp], variables.constant(1)});
    return bounds;
  }

  AffineExpr positionIn(AffineExpr length, AffineExpr along) const {
    return variables.simplify(((row * length + along) * layout.vectors + vector) * layout.width +
                              variables[column]);
  }

  void store(const Memory &memory, function_ref<Value()> element) {
    SmallVector<Bound> bounds = exists;
    bounds.push_back({position, layout.length});
    storeEach(thread, memory, positionIn(layout.length, position), bounds, registers(), element);
  }

  void load(ArrayRef<Memory> memories, AffineExpr length, AffineExpr along, Taker take) {
    const Access access{{row, layout.rows},
                        {variables.simplify(along), length},
                        {variables.simplify(vector * layout.width + variables[column]),
                         fuse::simplify(layout.vectors * layout.width)}};
    SmallVector<Held, 2> held;
    for (auto [memory, empty] : llvm::zip_equal(memories, folder.empty()))
      held.push_back(loadHeld(thread, memory, access, empty));
    take([&] {
      return llvm::map_to_vector<2>(
          held, [&](const Held &one) { return thread.load(one.parts.front(), one.subscripts); });
    });
  }

  void computeTerms(Taker take) {
    const ArrayRef<AffineExpr> shape = op.getType().getShape();
    Subscripts index(shape.size(), position);
    auto spell = [&](size_t first, size_t end, AffineExpr number, int64_t width) {
      SmallVector<unsigned> digits;
      for (size_t axis = end; axis-- > first;) {
        const int64_t own = shape[axis] == 1 ? 1 : std::exchange(width, 1);
        digits.push_back(
            variables.add("at", fuse::simplify(shape[axis].floorDiv(own)), Level::Serial));
        index[axis] = variables[digits.back()] * own + variables[column] * (own > 1 ? 1 : 0);
      }
      thread.hoist(setOf(number), [&] { thread.bindDigits(digits, number); });
    };
    spell(0, op.getAxis(), row, 1);
    spell(op.getAxis() + 1, shape.size(), vector, layout.width);
    Evaluator evaluator(thread, group.inputs, group.place(variables, index));
    evaluator.wanted = {{position, layout.length}};
    for (const Store &operand : group.graph.stores)
      evaluator.prepare(*operand.source.node, registers());
    take([&] {
      State state;
      for (const Store &operand : llvm::reverse(group.graph.stores))
        state.push_back(evaluator.element(operand.source, folder.type));
      state = folder.single(state);
      const Value inside = thread.holds(evaluator.wanted);
      for (auto [value, empty] : llvm::zip_equal(state, folder.empty()))
        value = thread.orElse(inside, value, empty);
      return state;
    });
  }

  State shuffle(StringRef function, State values, AffineExpr where) {
    for (Value &value : values) {
      value = thread
                  .call(function,
                        {thread.integer(-1), value, thread.index(where),
                         thread.integer(layout.columnLanes * layout.lanes)},
                        {}, folder.type)
                  .getResult();
      value.setLoc(thread.named("other"));
    }
    return values;
  }

  /// For the current turn and column: `before` becomes the fold of the warp's earlier elements, and
  /// `total` takes in the turn.
  void scanLanes(const State &last, const State &before, const State &total) {
    const Subscripts here{variables[turn], variables[column]}, own{variables[column]};
    const State upTo = folder.declare("up_to", {});
    folder.write(last, upTo, {});
    auto earlier = [&](int64_t distance) {
      const State other = shuffle("__shfl_up_sync", folder.read(upTo, {}),
                                  variables.constant(distance * layout.columnLanes));
      return folder.select(
          thread.compare(CmpIPredicate::sge, variables[lane], variables.constant(distance)), other,
          folder.identity());
    };
    for (int64_t distance = 1; distance < layout.lanes; distance *= 2) {
      const State other = earlier(distance);
      folder.write(folder.join(other, folder.read(upTo, {})), upTo, {});
    }
    const bool isAlone = layout.lanes == 1;
    folder.write(isAlone ? folder.read(total, own)
                         : folder.join(folder.read(total, own), earlier(1)),
                 before, here);
    const State all =
        isAlone ? folder.read(upTo, {})
                : shuffle("__shfl_sync", folder.read(upTo, {}),
                          variables[columnLane] + (layout.lanes - 1) * layout.columnLanes);
    folder.write(folder.join(folder.read(total, own), all), total, own);
  }

  /// `start` takes in the totals of the warps before, and `total` becomes that of all.
  void scanWarps(const State &start, const State &total) {
    thread.comment("Take in the warps before this one.");
    const Subscripts own{variables[column]};
    State shared;
    for (size_t which = 0; which < total.size(); ++which)
      shared.push_back(thread.shared(which + 1 < total.size() ? "weights" : "totals",
                                     {layout.warps, layout.width, layout.columnLanes},
                                     folder.type));
    thread.when(thread.holds(Bound{variables[lane], variables.constant(1)}), [&] {
      thread.loop(column, [&] {
        folder.write(folder.read(total, own), shared,
                     {variables[warp], variables[column], variables[columnLane]});
      });
    });
    thread.sync();
    const unsigned other = variables.add("other", layout.warps, Level::Register);
    thread.loop(column, [&] {
      const State earlier = folder.declare("earlier", {});
      folder.write(folder.identity(), total, own);
      folder.write(folder.identity(), earlier, {});
      thread.loop(other, [&] {
        thread.when(thread.compare(CmpIPredicate::eq, variables[other], variables[warp]),
                    [&] { folder.write(folder.read(total, own), earlier, {}); });
        const Subscripts theirs{variables[other], variables[column], variables[columnLane]};
        folder.write(folder.join(folder.read(total, own), folder.read(shared, theirs)), total, own);
      });
      folder.write(folder.join(folder.read(start, own), folder.read(earlier, {})), start, own);
    });
    thread.sync();
  }

  /// Without `finish`, it only leaves the fold of all in `carry`.
  void walk(function_ref<void(Taker)> source, Taker finish) {
    const Subscripts own{variables[column]}, here{variables[turn], variables[column]};
    auto at = [&](AffineExpr place) {
      return Subscripts{variables[turn], place, variables[column]};
    };
    auto ordered = [&](AffineExpr count) { return isReversed ? layout.steps - 1 - count : count; };
    thread.loop(trip, [&] {
      const State running = folder.declare("running", {layout.turns, layout.steps, layout.width});
      source([&](function_ref<State()> element) {
        thread.loop({turn, step, column},
                    [&] { folder.write(element(), running, at(variables[step])); });
      });
      thread.comment("Fold within each thread, and then along the lanes.");
      const State before = folder.declare("before", {layout.turns, layout.width});
      const State start = folder.declare("start", layout.width);
      const State total = folder.declare("total", layout.width);
      const unsigned later = variables.add("step", layout.steps - 1, Level::Register);
      thread.loop(column, [&] {
        folder.write(folder.identity(), total, own);
        folder.write(folder.read(carry, own), start, own);
        thread.loop(turn, [&] {
          if (layout.steps > 1)
            thread.loop(later, [&] {
              const Subscripts next = at(ordered(variables[later] + 1));
              folder.write(folder.join(folder.read(running, at(ordered(variables[later]))),
                                       folder.read(running, next)),
                           running, next);
            });
          scanLanes(folder.read(running, at(ordered(variables.constant(layout.steps - 1)))), before,
                    total);
        });
      });
      if (layout.warps > 1)
        scanWarps(start, total);
      if (slots)
        lookBack(start, total);
      thread.loop(column, [&] {
        if (carry.size() == 1 && cast<MemRefType>(carry[0].getType()).getElementType().isF64()) {
          const Value sum = thread.load(carry[0], own);
          thread.store(
              thread.apply("+", {sum, thread.convert(thread.load(total[0], own), sum.getType())}),
              carry[0], own);
        } else {
          folder.write(folder.join(folder.read(carry, own), folder.read(total, own)), carry, own);
        }
      });
      if (!finish)
        return;
      thread.loop({turn, column}, [&] {
        folder.write(folder.join(folder.read(start, own), folder.read(before, here)), before, here);
      });
      finish([&] {
        return folder.join(folder.read(before, here), folder.read(running, at(variables[step])));
      });
    });
  }

  FixedGroup &group;
  fuse::ScanOp op;
  const ScanLayout &layout;
  Variables variables;
  Thread thread;
  Folder folder;
  bool isReversed = false;
  /// All but `step` and `column` count in the order of the scan.
  unsigned part = 0, trip = 0, warp = 0, turn = 0, lane = 0, step = 0, columnLane = 0, column = 0;
  /// The current element's row, position along it, and vector of columns.
  AffineExpr row, position, vector;
  /// The thread stores only where these hold.
  SmallVector<Bound> exists;
  /// The fold of the tiles so far.
  State carry;
  Value slots;
};

Memory clearSlots(FixedGroup &group, const ScanLayout &layout) {
  constexpr int64_t kThreads = 256;
  const AffineExpr words = fuse::simplify(layout.rows * slotWordsOf(layout) + 1);
  const Memory slots = group.memories.allocateForGroup(
      "slots", fuse::TensorType::get(words, IntegerType::get(words.getContext(), 64)));
  Variables variables(group.graph, {});
  Thread thread(group.program, group.op.getName() + "_clear",
                "Empties the slots through which the next kernel's blocks hand on their totals.",
                variables, kThreads);
  const unsigned block = variables.add("run", fuse::simplify(words.ceilDiv(kThreads)), Level::Grid);
  thread.bindGrid(block);
  const Bound word{variables.count({thread.number, block}), words};
  thread.when(thread.holds(word), [&] {
    thread.store(thread.integer(0, 64), thread.argument(slots, true), word.index);
  });
  return slots;
}

} // namespace

void lowerScan(FixedGroup &group, fuse::ScanOp op) {
  const ScanLayout layout(op);
  const StringRef name = group.op.getName();
  SmallVector<Memory, 2> totals, scanned;
  std::optional<Memory> slots;
  if (layout.looksBack) {
    slots = clearSlots(group, layout);
  } else if (layout.partLength > 0) {
    const auto type = fuse::TensorType::get(
        {layout.rows, layout.parts(), fuse::simplify(layout.vectors * layout.width)},
        fuse::registerTypeOf(op));
    if (Folder::hasWeight(op)) {
      totals.push_back(group.memories.allocateForGroup("part_weights", type));
      scanned.push_back(group.memories.allocateForGroup("end_weights", type));
    }
    totals.push_back(group.memories.allocateForGroup("part_totals", type));
    scanned.push_back(group.memories.allocateForGroup("part_ends", type));
    ScanKernel(group, op, layout, name + "_totals", "Folds each part of a row.").takeTotals(totals);
    const ScanLayout ofTotals = layout.ofTotals(op->getParentOfType<fuse::ProgramOp>());
    ScanKernel(group, op, ofTotals, name + "_ends", "Finds the result at the end of each part.")
        .scanTotals(totals, scanned);
  }
  ScanKernel kernel(
      group, op, layout, name,
      llvm::formatv("Takes the running {0} along each row{1}, {2} elements at a time.",
                    op.getWeights() ? "weighted sum" : op.getMonoid(),
                    op.getReversed() ? " from its end" : "", layout.tile()));
  if (slots)
    kernel.lookBackThrough(*slots);
  kernel.scanTerms(scanned);
}

} // namespace fusec::lowering
