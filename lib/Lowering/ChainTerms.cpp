#include "Lowering/ChainTerms.h"

#include "Fuse/Marks.h"
#include "Loops/Words.h"
#include "Lowering/Doubts.h"
#include "Lowering/PositionTest.h"

#include <numbers>

using namespace mlir;

namespace fusec::lowering {

using fuse::Level;

/// In a step, the lanes that count the results' columns count places of the stream.
static Placement place(const ChainWalk &walk, ChainTerms::Digits &digits) {
  Variables &variables = walk.variables;
  const Chain &chain = walk.chain;
  const SmallVector<unsigned> registers = variables.schedule.at(Level::Register);
  digits = {registers[0], registers[1], registers.back()};
  if (!chain.column)
    return variables.scheduled;
  const std::string &name = variables.graph.axes[chain.stream].name;
  digits.member = variables.add(name + "_i", 2, Level::Register);
  digits.group = variables.add(name + "_j", walk.layout.shape.step / 8, Level::Register);
  const unsigned lane = variables.schedule.at(Level::Lane).front();
  return substitute(variables.scheduled, {{variables[variables.schedule.at(Level::Depth).front()],
                                           variables.count({digits.member, lane, digits.group})}});
}

ChainTerms::ChainTerms(ChainWalk &walk, ChainWalk::Finish store)
    : evaluator(walk.thread, walk.inputs, place(walk, digits)), walk(walk), store(store),
      thread(walk.thread), variables(walk.variables), chain(walk.chain) {
  const fuse::Schedule &schedule = variables.schedule;
  for (const Chain::Outer &product : chain.products()) {
    sums[product.fold] = {{thread.array(nameOf(*product.fold), schedule.columns / 2, true)},
                          {variables.count(schedule.at(Level::Register))}};
    words[product.fold] = thread.array(nameOf(*product.terms.node) + "_words",
                                       {chain.planes, walk.layout.shape.step / 16, 4});
  }
  for (const Chain::Outer &outer : chain.outer)
    if (!outer.values)
      sums[outer.fold] = declareRows(nameOf(*outer.fold), 0);
  declareAside();
  if (!chain.top)
    return;
  top = declareRows("top", -HUGE_VAL);
  if (chain.top->monoid().components.size() > 1)
    total = declareRows("total", 0);
  // A positive scale keeps the maximum and -infinity, so it can wait for the exponent.
  for (raw = chain.top->operands.front();;) {
    const Node &node = *raw.node;
    const std::optional<ChainMasks::Mask> mask = walk.masks.maskOf(node);
    const bool isScaled = functionOf(node) == "mul" && scale == 1;
    const Ref *factor = llvm::find_if(node.operands, [](Ref ref) {
      return constantOf(*ref.node) > 0x1p-30 && constantOf(*ref.node) <= 1.0;
    });
    if (mask && mask->fill == -HUGE_VAL) {
      peeled.push_back(&node);
      raw = mask->kept;
    } else if (isScaled && factor != node.operands.end()) {
      scale = static_cast<float>(factor->node->fill);
      raw = node.operands[factor == node.operands.begin() ? 1 : 0];
    } else {
      break;
    }
  }
}

void ChainTerms::declareAside() {
  // Truncation costs a sum of this many terms less than its rounding to 16 bits does.
  int64_t longest = chain.element.isF16() ? 1 << 15 : 1 << 18;
  for (const Chain::Outer &product : chain.products())
    longest = product.fold->op()->hasAttr(fuse::kFinest) ? kFinestRun : longest;
  if (chain.planes > 1 || !chain.column ||
      fuse::asConstant(variables.graph.axes[chain.stream].extent).value_or(INT64_MAX) <= longest)
    return;
  run = longest / walk.layout.shape.step;
  stepsTaken = thread.array("steps_taken", {}, true, thread.builder.getI32Type());
  for (const Chain::Outer &product : chain.products())
    aside[product.fold] =
        thread.array(nameOf(*product.fold) + "_aside",
                     variables.schedule.columns / 2 + (product.isRepaired ? 2 : 0));
}

AffineExpr ChainTerms::countSteps() {
  return variables[thread.define("steps", variables.constant(INT32_MAX), thread.load(stepsTaken))];
}

Value ChainTerms::hasTaken(int64_t runs) {
  return thread.compare(arith::CmpIPredicate::sge, countSteps(), variables.constant(runs * run));
}

void ChainTerms::shrinkAside(const Chain::Outer &product, Value hasSums) {
  if (product.isRepaired)
    thread.call(
        "shrinkAside",
        {aside[product.fold], top.parts.front(), thread.real(scale * std::numbers::log2e), hasSums},
        variables.schedule.columns / 2);
}

void ChainTerms::setSumsAside() {
  if (!stepsTaken)
    return;
  thread.comment("The tensor cores truncate as they sum, so a long sum is set aside now and then.");
  thread.store(thread.index(countSteps() + 1), stepsTaken);
  thread.when(thread.holds(Bound{countSteps() % run, variables.constant(1)}), [&] {
    for (const Chain::Outer &product : chain.products()) {
      shrinkAside(product, hasTaken(2));
      thread.call("setAside", {sums[product.fold].parts.front(), aside[product.fold], hasTaken(2)});
    }
  });
}

Held ChainTerms::declareRows(const Twine &name, double start) {
  Held rows{{thread.array(name, 2, start == 0)}, {variables[digits.row]}};
  if (start != 0)
    thread.loop(digits.row,
                [&] { thread.store(thread.real(start), rows.parts[0], rows.subscripts); });
  return rows;
}

Held ChainTerms::declareScores(const Twine &name, bool zeroed) {
  return {{thread.array(name, walk.layout.shape.step / 2, zeroed)},
          {variables.count({digits.member, digits.row, digits.group})}};
}

Value ChainTerms::declareProduct(const Chain::Inner &inner, bool zeroed) {
  const Held scores = declareScores(nameOf(*inner.product), zeroed);
  evaluator.assume(*inner.product, scores);
  return scores.parts.front();
}

void ChainTerms::settleScores() {
  if (chain.planes == 1)
    return;
  for (const Chain::Inner &inner : chain.inner)
    settleProduct(thread, walk.inputs,
                  {inner.product, evaluator.hold(*inner.product), evaluator.placement, digits.row});
}

void ChainTerms::addPart(const Chain::Outer &product, Value part) {
  const Held &all = sums.at(product.fold);
  settleStep(thread, walk.inputs,
             {product.fold, {{part}, all.subscripts}, variables.scheduled, digits.row},
             {product.terms.node, termsOf.at(product.fold).parts.front(), walk.firstPlace(),
              walk.layout.shape.step});
  thread.call("addSums", {all.parts.front(), part});
}

static Value read(Thread &thread, const Held &held) {
  return thread.load(held.parts.front(), held.subscripts);
}

static void write(Thread &thread, const Held &held, Value value) {
  thread.store(value, held.parts.front(), held.subscripts);
}

void ChainTerms::update(const Held &state, StringRef function, Value other) {
  write(thread, state, thread.apply(function, {read(thread, state), other}));
}

void ChainTerms::load() {
  bool loads = false;
  for (const Node *node : chain.inside)
    if (node->kind == Node::Kind::Load && node->axes.test(chain.stream) &&
        !walk.masks.isOnlyTested(*node) && !walk.layout.strips.covered.contains(node)) {
      evaluator.hold(*node);
      loads = true;
    }
  if (loads)
    thread.call("startLoads");
}

Held ChainTerms::copyOf(Ref ref, const Twine &name) {
  evaluator.prepare(*ref.node, nest());
  const Held copy = declareScores(name);
  thread.loop(nest(),
              [&] { write(thread, copy, evaluator.element(ref, thread.builder.getF32Type())); });
  return copy;
}

void ChainTerms::applyMask(const Held &values, const ChainMasks::Mask &mask) {
  const SmallVector<unsigned> warps = variables.schedule.at(Level::Warp);
  Ends ends(evaluator, chain, walk.masks, walk.tables,
            walk.firstRow() + variables.count(warps) * 16, 16, walk.firstPlace(),
            walk.layout.shape.step);
  thread.comment("Only a tile that the mask's edge crosses is tested.");
  thread.when(ends.mayHold(mask.removes), [&] {
    thread.seal();
    const PositionTest test(evaluator, *mask.removes.condition, nest());
    thread.loop(nest(), [&] {
      Value sides[] = {thread.real(mask.fill), read(thread, values)};
      if (!mask.removes.value)
        std::swap(sides[0], sides[1]);
      write(thread, values,
            arith::SelectOp::create(thread.builder, thread.named(), test.holds(), sides[0],
                                    sides[1]));
    });
  });
}

void ChainTerms::fillHoles(ArrayRef<Held> arrays, double fill) {
  const SmallVector<Bound> holes = variables.holes(setOf(chain.stream), evaluator.placement);
  if (holes.empty() || arrays.empty())
    return;
  thread.comment("The last step may pass the end.");
  thread.when(thread.compare(arith::CmpIPredicate::sgt, walk.firstPlace() + walk.layout.shape.step,
                             holes.front().size),
              [&] {
                thread.loop(nest(), [&] {
                  for (const Held &values : arrays)
                    write(thread, values,
                          thread.orElse(thread.holds(holes), read(thread, values), fill));
                });
              });
}

void ChainTerms::scaleRepaired(function_ref<Value()> factor) {
  const SmallVector<unsigned> registers = variables.schedule.at(Level::Register);
  SmallVector<unsigned> columns(llvm::reverse(registers));
  llvm::erase(columns, digits.row);
  for (const Chain::Outer &outer : chain.outer)
    if (outer.isRepaired)
      thread.loop(outer.values ? columns : SmallVector<unsigned>(),
                  [&] { update(sums[outer.fold], "*", factor()); });
}

Held ChainTerms::exponentiate(const Held &scores, const Held &origin) {
  auto rate = [&] { return thread.real(scale * std::numbers::log2e); };
  // Beside 16-bit products, the subtraction fuses with the scale.
  const bool fuses = chain.planes == 1;
  if (fuses)
    thread.when(
        thread.call("isAnyFar", {origin.parts.front(), rate()}, {}, thread.builder.getI1Type())
            .getResult(),
        [&] {
          thread.loop(digits.row, [&] {
            thread.loop({digits.group, digits.member},
                        [&] { update(scores, "__fsub_rn", read(thread, origin)); });
            write(thread, origin, thread.real(0));
          });
        });
  const Held powers = declareScores("powers");
  thread.loop(nest(), [&] {
    write(thread, powers,
          thread.apply(fuses ? "exp2Near" : "exp2From",
                       {read(thread, scores), read(thread, origin), rate()}));
  });
  return powers;
}

void ChainTerms::moveTop() {
  const Held scores = copyOf(raw, "scores");
  for (const Node *node : llvm::reverse(peeled))
    if (const std::optional<ChainMasks::Mask> mask = walk.masks.maskOf(*node))
      applyMask(scores, *mask);
  fillHoles(scores, -HUGE_VAL);
  thread.comment("The maximum moves, and the sums so far shrink with it.");
  const Held origin{{thread.array("origin", 2)}, top.subscripts};
  thread.loop(digits.row, [&] {
    // Two runs halve the wait for each instruction's predecessor.
    const Held most{{thread.array("most", 2)}, {variables[digits.member]}};
    thread.loop(digits.member, [&] { write(thread, most, read(thread, top)); });
    thread.loop({digits.group, digits.member},
                [&] { update(most, "maxNaN", read(thread, scores)); });
    auto run = [&](int64_t number) {
      return thread.load(most.parts[0], variables.constant(number));
    };
    Value next = thread
                     .call("maxOfRow", thread.apply("maxNaN", {run(0), run(1)}), {},
                           thread.builder.getF32Type())
                     .getResult();
    next.setLoc(thread.named("next_top"));
    write(thread, origin, thread.apply("originOf", next));
    Value shrink = thread.apply("exp2From", {read(thread, top), read(thread, origin),
                                             thread.real(scale * std::numbers::log2e)});
    shrink.setLoc(thread.named("shrink"));
    write(thread, top, next);
    if (!total.parts.empty())
      update(total, "*", shrink);
    scaleRepaired([&] { return shrink; });
  });
  if (!chain.exponential && total.parts.empty())
    return;
  const Held powers = exponentiate(scores, origin);
  if (chain.exponential)
    evaluator.assume(*chain.exponential, powers);
  if (!total.parts.empty())
    addUp(total, powers);
}

void ChainTerms::addUp(const Held &sum, const Held &terms) {
  thread.loop(digits.row, [&] {
    const Held part{{thread.array("part", 2, true)}, {variables[digits.member]}};
    thread.loop({digits.group, digits.member}, [&] { update(part, "+", read(thread, terms)); });
    auto run = [&](int64_t number) {
      return thread.load(part.parts[0], variables.constant(number));
    };
    update(sum, "+", thread.apply("+", {run(0), run(1)}));
  });
}

Ref ChainTerms::sourceOf(const Chain::Outer &outer) const {
  // Words are rounded as they are made.
  const StringRef rounding = fuse::roundingTo(chain.element);
  Ref source = outer.terms;
  while (outer.values && chain.planes == 1 &&
         (functionOf(*source.node) == rounding || functionOf(*source.node) == "convert"))
    source = source.node->operands.front();
  return source;
}

// One loop makes the terms of all folds, so that nothing that they share stays in registers.
void ChainTerms::makeTerms() {
  SmallVector<Ref> sources;
  SmallVector<Held> arrays;
  for (const Chain::Outer &outer : chain.outer) {
    const Ref source = sourceOf(outer);
    if (source.node == chain.exponential) {
      termsOf[outer.fold] = evaluator.hold(*chain.exponential);
      continue;
    }
    if (!llvm::is_contained(sources, source)) {
      evaluator.prepare(*source.node, nest());
      sources.push_back(source);
      arrays.push_back(declareScores("terms"));
    }
    termsOf[outer.fold] = arrays[llvm::find(sources, source) - sources.begin()];
  }
  if (sources.empty())
    return;
  thread.loop(nest(), [&] {
    for (auto [source, array] : llvm::zip_equal(sources, arrays))
      write(thread, array, evaluator.element(source, thread.builder.getF32Type()));
  });
  fillHoles(arrays, 0);
}

void ChainTerms::reduce() {
  DenseSet<const Node *> afterTop;
  auto maskAll = [&](bool isAfterTop) {
    for (const Node *node : chain.inside) {
      const std::optional<ChainMasks::Mask> mask = walk.masks.maskOf(*node);
      if (!mask || llvm::is_contained(peeled, node) || afterTop.contains(node) != isAfterTop ||
          evaluator.registersOf(*node).size() < 3)
        continue;
      const Held values = copyOf(mask->kept, nameOf(*node));
      applyMask(values, *mask);
      evaluator.assume(*node, values);
    }
  };
  for (const Node *node : chain.inside)
    if (llvm::any_of(node->operands,
                     [&](Ref ref) { return ref.node == chain.top || afterTop.contains(ref.node); }))
      afterTop.insert(node);
  maskAll(false);
  if (chain.top)
    moveTop();
  maskAll(true);
  makeTerms();
  for (const Chain::Outer &outer : chain.outer)
    if (!outer.values)
      addUp(sums[outer.fold], termsOf[outer.fold]);
  if (chain.storesTerms())
    store(evaluator);
}

void ChainTerms::makeWords(const Chain::Outer &product) {
  const Held &terms = termsOf.at(product.fold);
  const AffineExpr group = variables[digits.group];
  auto member = [&](int64_t number) {
    return thread.load(
        terms.parts.front(),
        terms.subscripts.front().replace(variables[digits.member], variables.constant(number)));
  };
  thread.loop({digits.group, digits.row}, [&] {
    const Value first = member(0), second = member(1);
    for (int64_t plane = 0; plane < chain.planes; ++plane) {
      thread.store(
          chain.planes > 1
              ? thread.apply("partOf", {first, second}, plane)
              : thread.apply(chain.element.isBF16() ? "nearestBFloat16s" : "nearestHalves",
                             {first, second}),
          wordsOf(product),
          {variables.constant(plane), group.floorDiv(2), group % 2 * 2 + variables[digits.row]});
    }
  });
}

// Its total divides such a sum only now, so the sum may have overflowed where the quotient does
// not.
void ChainTerms::normalise(const Chain::Outer &outer, Evaluator &results) {
  const Node *last = outer.fold;
  SmallVector<Ref> factors;
  const LoopGraph &graph = variables.graph;
  auto hasOneUse = [&](Ref value) {
    auto reads = [&](const Node &user) { return llvm::is_contained(user.operands, value); };
    auto stores = [&](const Store &one) { return one.source == value; };
    return llvm::count_if(graph.nodes, reads) == 1 && llvm::none_of(graph.stores, stores) &&
           llvm::none_of(graph.riders, stores);
  };
  for (const Node &node : graph.nodes)
    if (functionOf(node) == "mul" && node.operands[0].node == last && typeOf(node).isF32() &&
        hasOneUse(node.operands[0]) && chain.top->axes.contains(node.operands[1].node->axes)) {
      factors.push_back(node.operands[1]);
      last = &node;
    }
  if (factors.empty())
    return;
  const Held &held = sums.at(outer.fold);
  scaleSums(results, {outer.fold, held, variables.scheduled, digits.row}, factors, top);
  results.assume(*last, held);
}

void ChainTerms::finish() {
  if (chain.storesTerms())
    return;
  if (stepsTaken)
    thread.when(hasTaken(1), [&] {
      for (const Chain::Outer &product : chain.products()) {
        shrinkAside(product, thread.truth(true));
        thread.call("addAside", {sums[product.fold].parts.front(), aside[product.fold]});
      }
    });
  auto joinLanes = [&](const Held &sum) {
    write(thread, sum,
          thread.call("sumOfRow", read(thread, sum), {}, thread.builder.getF32Type()).getResult());
  };
  thread.loop(digits.row, [&] {
    for (const Chain::Outer &outer : chain.outer)
      if (!outer.values)
        joinLanes(sums[outer.fold]);
    if (!chain.top)
      return;
    // Equal infinities are no distance apart in a total. For other terms, their distance is NaN.
    if (!total.parts.empty())
      joinLanes(total);
    Value isLost = thread.apply("isNoNumber", read(thread, top), {}, thread.builder.getI1Type());
    const Bound hasTerms{variables.constant(0), variables.graph.axes[chain.stream].extent};
    if (const Value exists = thread.holds(hasTerms))
      isLost = arith::AndIOp::create(thread.builder, thread.named(), exists, isLost);
    thread.when(isLost, [&] {
      if (!total.parts.empty())
        write(thread, total, thread.real(1));
      scaleRepaired([&] { return thread.real(NAN); });
    });
    if (scale != 1)
      update(top, "__fmul_rn", thread.real(scale));
  });
  Evaluator results(thread, walk.inputs, variables.scheduled);
  for (const auto &[fold, sum] : sums)
    results.assume(*fold, sum);
  if (chain.top) {
    Held state = top;
    llvm::append_range(state.parts, total.parts);
    results.assume(*chain.top, state);
  }
  for (const Chain::Outer &outer : chain.outer)
    if (outer.isRepaired && !chain.element.isF16())
      normalise(outer, results);
  store(results);
}

} // namespace fusec::lowering
