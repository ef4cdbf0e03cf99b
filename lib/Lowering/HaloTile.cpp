#include "Lowering/HaloTile.h"

#include "Lowering/Accumulators.h"
#include "Lowering/Doubts.h"
#include "Lowering/Fragments.h"
#include "Lowering/Sweep.h"

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

static constexpr int64_t kGroup = HaloLayout::kGroup;
/// A thread loads at most this many elements of the rows at a time.
static constexpr int64_t kMaxLoaded = 192;

HaloTile::HaloTile(Thread &thread, const MemoryMap &inputs, const HaloPlan &plan)
    : thread(thread), variables(thread.variables), inputs(inputs), halo(plan.halo),
      layout(plan.layout), form(wordFormOf(variables.graph)), planes(partsOf(form)),
      inRow(variables.add("in_row", 4, Level::Lane)), row(variables.add("of_rows", 8, Level::Lane)),
      group(variables.add("group", layout.groups, Level::Lane)),
      pixel(variables.add("pixel", 2, Level::Register)),
      half(variables.add("half", 2, Level::Register)),
      channels(variables.add("channels", layout.shape.channels / kGroup, Level::Register)),
      part(variables.add("part", 2, Level::Register)) {
  if (form != WordForm::Rounded)
    member.push_back(variables.add("member", 2, Level::Register));
  Substitution first;
  for (auto [number, digit] : llvm::enumerate(variables.schedule.digits))
    if (digit.level <= Level::Warp)
      first[variables[number]] = variables.constant(0);
  origin = substitute(variables.scheduled, first);

  // The last groups may run past the tile, along its slowest side.
  int64_t pairs = 8 * layout.groups;
  for (auto [side, length] : llvm::zip(halo.sides, layout.lengths)) {
    const bool isLast = llvm::all_of(ArrayRef(layout.lengths).drop_front(coordinates.size() + 1),
                                     [](int64_t later) { return later == 1; });
    const int64_t extent = isLast ? pairs : length / (coordinates.empty() ? 2 : 1);
    coordinates.push_back(
        variables.add("halo_" + variables.graph.axes[side.axis].name, extent, Level::Lane));
    pairs = llvm::divideCeilSigned(pairs, extent);
    if (isLast)
      break;
  }
  thread.bindDigits({inRow, row}, thread.lane());
  const Type word = thread.builder.getF32Type();
  tile = thread.shared("halo", {layout.groups * kGroup, layout.pitch}, word);
  rows = thread.shared("halo_rows", {layout.groups, layout.steps, planes, 32, 4}, word);
  if (layout.weights > 0)
    weights = thread.shared("halo_weights", {layout.weights, layout.shape.channels}, word);
  keepRows();
}

void HaloTile::forEachGroup(bool unrolled, Thread::Body body) {
  const unsigned turn =
      variables.add("turn", layout.turns(), unrolled ? Level::Register : Level::Pass);
  thread.loop(turn, [&] {
    thread.bindDigits(group, variables[turn] * layout.shape.warps + thread.warp);
    thread.bindDigits(coordinates, variables.count({row, group}));
    body();
  });
}

Placement HaloTile::place(AffineExpr channel, AffineExpr depth) const {
  Placement placement = origin;
  for (auto [side, coordinate] : llvm::zip(halo.sides, coordinates)) {
    const AffineExpr offset = coordinate == coordinates.front()
                                  ? variables.count({pixel, coordinate})
                                  : variables[coordinate];
    AffineExpr &moved = placement[side.stride == 1 ? side.axis : side.tap.value_or(side.axis)];
    moved = moved + offset;
  }
  placement[halo.channel] = placement[halo.channel] + channel;
  placement[halo.depth] = depth;
  return placement;
}

/// Both operands agree on this order of the depth, in which a thread's elements are adjacent.
AffineExpr HaloTile::depthAt(unsigned step) const {
  SmallVector<unsigned> digits(member.begin(), member.end());
  digits.append({half, inRow, step});
  return variables.count(digits);
}

void HaloTile::makeWords(Evaluator &evaluator, Ref operand, ArrayRef<unsigned> digits,
                         Value words) {
  thread.loop(llvm::to_vector(llvm::reverse(digits)), [&] {
    auto store = [&](Value word, int64_t plane) {
      thread.store(word, words, {variables.constant(plane), variables.count(digits)});
    };
    if (!isSplit(form)) {
      const Value value = elementsOf(evaluator, operand, setOf(halo.depth), member);
      return store(member.empty() ? thread.apply("roundTf32", value) : value, 0);
    }
    const SmallVector<Value, 2> both = pairOf(evaluator, operand, setOf(halo.depth), member);
    for (int64_t plane = 0; plane < planes; ++plane)
      store(thread.apply("partOf", both, plane), plane);
  });
}

/// Each thread reads back only its own words, so they need no barrier.
void HaloTile::keepRows() {
  thread.comment("The rows of the first product, halo included, stay for all channels.");
  const unsigned step = variables.add("depth", layout.steps, Level::Register);
  Evaluator evaluator(thread, inputs, place(variables.constant(0), depthAt(step)));
  evaluator.maxHoisted = 0;
  SmallVector<unsigned> nest{step, pixel, half};
  llvm::append_range(nest, member);
  forEachGroup(layout.turns() * variables.fixedTotal(nest) <= kMaxLoaded, [&] {
    evaluator.prepare(*halo.rows.node, nest);
    thread.loop(step, [&] {
      const Value words = thread.array("words", {planes, 4});
      makeWords(evaluator, halo.rows, {pixel, half}, words);
      for (int64_t plane = 0; plane < planes; ++plane)
        thread.call("storeVector",
                    {thread.slice(rows, {variables[group], variables.simplify(variables[step]),
                                         variables.constant(plane), thread.lane()}),
                     thread.slice(words, variables.constant(plane))},
                    4);
    });
  });
}

Value HaloTile::loadColumns() {
  const unsigned step = variables.add("depth", layout.steps, Level::Register);
  const AffineExpr channel = kGroup * variables[channels] + 4 * variables[row].floorDiv(2) +
                             2 * variables[part] + variables[row] % 2;
  Evaluator evaluator(thread, inputs, place(channel, depthAt(step)));
  evaluator.maxHoisted = 0;
  SmallVector<unsigned> nest{channels, part, step, half};
  llvm::append_range(nest, member);
  evaluator.prepare(*halo.columns.node, nest);
  const Value words =
      thread.array("columns", {variables.sizeOf(channels) * 2, layout.steps, planes, 2});
  thread.loop({channels, part, step}, [&] {
    makeWords(evaluator, halo.columns, half,
              thread.slice(words, {variables.count({part, channels}), variables.count(step)}));
  });
  return words;
}

void HaloTile::multiply(Value sums, Value columns) {
  const Type element = wordTypeOf(variables.graph, !member.empty());
  const AffineExpr instruction = variables.count({part, channels});
  for (Term term : termsOf(planes)) {
    const unsigned step = variables.add("depth", layout.steps, Level::Register);
    thread.loop(step, [&] {
      const Value words = thread.array("words", 4);
      thread.call("loadVector",
                  {words, thread.slice(rows, {variables[group], variables.count(step),
                                              variables.constant(term.rows), thread.lane()})},
                  4);
      thread.loop({channels, part}, [&] {
        thread.call("multiplyWords",
                    {thread.slice(sums, instruction), words,
                     thread.slice(columns, {instruction, variables.count(step),
                                            variables.constant(term.columns)})},
                    warpWordsOf(element));
      });
    });
  }
}

void HaloTile::fill() {
  thread.comment("Multiply these channels of the tile and its halo into shared memory.");
  const Value columns = loadColumns();
  const unsigned column = variables.add("column", 2, Level::Register);
  const Placement placement =
      place(variables.count({column, part, inRow, channels}), variables.constant(0));
  IndexSet varying;
  for (unsigned axis : halo.product->axes)
    varying |= setOf(variables.simplify(placement[axis]));
  Evaluator evaluator(thread, inputs, placement, halo.product, varying);
  evaluator.maxHoisted = 0;
  // What is the same for all pixels, such as a bias, is made once.
  LoopGraph::walk(*halo.crossing.node, [&](const Node &node) {
    if (!node.folds() && dependsOn(node, *halo.product))
      for (Ref operand : node.operands)
        if (operand.node->axes == setOf(halo.channel))
          evaluator.hold(*operand.node);
  });
  forEachGroup(true, [&] {
    const Value sums =
        thread.array(nameOf(*halo.product), {variables.sizeOf(channels) * 2, 4}, true);
    multiply(sums, columns);
    const Held held{{sums}, {variables.count({part, channels}), variables.count({column, pixel})}};
    if (isSplit(form))
      settleProduct(thread, inputs, {halo.product, held, placement, pixel});
    evaluator.assume(*halo.product, held);
    evaluator.prepare(*halo.crossing.node, {channels, pixel, part, column});
    thread.loop({channels, pixel}, [&] {
      const Value run = thread.array("run", 4);
      thread.loop({part, column}, [&] {
        thread.store(evaluator.element(halo.crossing), run, variables.count({column, part}));
      });
      thread.call("storeVector",
                  {thread.address(tile, {variables.count({pixel, row, group}),
                                         4 * variables.count({inRow, channels})}),
                   run},
                  4);
    });
  });
}

void HaloTile::fillWithWeights() {
  struct Fetched {
    Sweep sweep;
    Held held;
    AffineExpr line, channel;
  };
  SmallVector<Fetched, 4> all;
  int64_t first = 0;
  if (weights)
    thread.comment("Fetch the window's weights for these channels.");
  for (const Node *weight : halo.weights) {
    Placement placement = origin;
    SmallVector<unsigned> directions;
    for (unsigned tap : llvm::reverse(halo.window->folded))
      if (weight->axes.test(tap)) {
        const Axis &axis = variables.graph.axes[tap];
        directions.push_back(variables.add(axis.name, axis.extent, Level::Register));
        placement[tap] = variables[directions.back()];
      }
    const AffineExpr line = first + variables.count(directions);
    first += variables.fixedTotal(directions);
    directions.insert(directions.begin(),
                      variables.add("channel", layout.shape.channels, Level::Register));
    const AffineExpr channel = variables[directions.front()];
    placement[halo.channel] = placement[halo.channel] + channel;
    const Sweep sweep(thread, directions, 1, variables.fixedTotal(directions));
    Evaluator evaluator(thread, inputs, substitute(placement, sweep.substitution));
    evaluator.maxHoisted = 0;
    all.push_back({sweep, evaluator.hold(*weight), line.replace(sweep.substitution),
                   channel.replace(sweep.substitution)});
  }
  fill();
  for (const auto &[sweep, held, line, channel] : all)
    thread.loop(sweep.unrolled, [&] {
      thread.when(thread.holds(sweep.bounds), [&] {
        thread.store(thread.load(held.parts.front(), held.subscripts), weights, {line, channel});
      });
    });
}

Held HaloTile::read(Evaluator &user, const Node &node, Value source, int64_t first,
                    SmallVector<AffineExpr> indices, ArrayRef<int64_t> lengths) {
  indices.push_back(user.placement[halo.channel] - origin[halo.channel]);
  for (AffineExpr &index : indices)
    index = variables.simplify(index);
  const Footprint footprint(
      variables, indices,
      Footprint::byStep(indices, variables.select(setOf(indices), {Level::Register})));
  // The first direction is a thread's four channels.
  indices = substitute(substitute(indices, footprint.substitution),
                       {{variables[footprint.directions.front().variable], variables.constant(0)}});
  AffineExpr line = variables.constant(0);
  for (auto [index, length] : llvm::zip(indices, lengths))
    line = line * length + index;

  SmallVector<unsigned> loops;
  SmallVector<AffineExpr> subscripts;
  for (auto [variable, subscript] : llvm::reverse(footprint.directions)) {
    loops.push_back(variable);
    subscripts.push_back(subscript);
  }
  const Held array = user.declare(nameOf(node) + "_near", loops, thread.builder.getF32Type());
  thread.loop(ArrayRef(loops).drop_back(), [&] {
    thread.call("loadVector",
                {thread.slice(array.parts.front(), ArrayRef(array.subscripts).drop_back()),
                 thread.address(source, {first + line, indices.back()})},
                4);
  });
  return {array.parts, subscripts};
}

Held HaloTile::take(Evaluator &user) {
  // Each step of a staged loop ends with a barrier of its own.
  if (!halo.outer && thread.repeats())
    thread.sync();
  thread.sealFor([&] { fillWithWeights(); });
  thread.sync();

  thread.comment("Each thread reads its weights and the pixels under its windows, each once.");
  int64_t first = 0;
  for (const Node *weight : halo.weights) {
    SmallVector<AffineExpr> taps;
    SmallVector<int64_t> lengths;
    for (unsigned tap : halo.window->folded)
      if (weight->axes.test(tap)) {
        taps.push_back(user.placement[tap]);
        lengths.push_back(variables.graph.usualExtent(tap));
      }
    user.assume(*weight, read(user, *weight, weights, first, taps, lengths));
    first += llvm::product_of(lengths);
  }
  SmallVector<AffineExpr> sides;
  for (const auto &[axis, tap, stride, dilation] : llvm::reverse(halo.sides))
    sides.push_back((user.placement[axis] - origin[axis]) * stride +
                    (tap ? user.placement[*tap] * dilation : variables.constant(0)));
  return read(user, *halo.crossing.node, tile, 0, sides,
              llvm::to_vector(llvm::reverse(layout.lengths)));
}

} // namespace fusec::lowering
