// Goes up through the digits of the row. Each gives the fold of what lies before an element among
// those that differ only in that digit, and a total for the next.

#include "Lowering/WarpScan.h"

#include "Lowering/ScanState.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

using fuse::Level;

class WarpScan {
public:
  WarpScan(Evaluator &evaluator, const Node &node)
      : evaluator(evaluator), thread(evaluator.thread), variables(thread.variables), node(node),
        op(cast<fuse::ScanOp>(node.op())), folder(thread, op) {}

  Held run() {
    const SmallVector<unsigned> registers = evaluator.registersOf(node);
    for (Ref operand : node.operands)
      evaluator.prepare(*operand.node, registers);
    SmallVector<Bound> exists = variables.place(node.bounds, evaluator.placement);
    fuse::LinearForm place = fuse::LinearForm::of(exists.front().index);
    std::ranges::stable_sort(place.terms, {}, &fuse::LinearForm::Term::weight);
    const auto digits = llvm::map_to_vector(place.terms, [](fuse::LinearForm::Term term) {
      return cast<AffineDimExpr>(term.atom).getPosition();
    });
    llvm::append_range(exists, variables.holes(setOf(node.folded), evaluator.placement));

    thread.comment(Twine("The running ") + (op.getWeights() ? "weighted sum" : op.getMonoid()) +
                   (op.getReversed() ? ", from the row's end." : "."));
    const States terms = declare("terms", registers);
    thread.loop(registers, [&] {
      State operands;
      for (Ref operand : llvm::reverse(node.operands))
        operands.push_back(evaluator.element(operand, folder.type));
      write(folder.select(thread.holds(exists), folder.single(operands), folder.identity()), terms);
    });
    const States before = foldBefore(terms, digits);
    const Held result = evaluator.declare(nameOf(node), registers, folder.type);
    thread.loop(registers, [&] {
      thread.store(folder.finish(folder.join(read(before), read(terms))), result.parts.front(),
                   result.subscripts);
    });
    return result;
  }

private:
  /// A state for each value of some register variables.
  struct States {
    State arrays;
    SmallVector<unsigned> registers;
  };

  States declare(StringRef name, ArrayRef<unsigned> registers) {
    const auto shape =
        llvm::map_to_vector(registers, [&](unsigned digit) { return variables.sizeOf(digit); });
    return {folder.declare(name, shape), llvm::to_vector(registers)};
  }

  /// With `mirrored`, that digit counts down.
  SmallVector<AffineExpr> placeIn(const States &states, std::optional<unsigned> mirrored) const {
    return llvm::map_to_vector(states.registers, [&](unsigned digit) {
      return digit == mirrored ? variables.sizeOf(digit) - 1 - variables[digit] : variables[digit];
    });
  }

  State read(const States &states, std::optional<unsigned> mirrored = {}) {
    return folder.read(states.arrays, placeIn(states, mirrored));
  }

  void write(const State &state, const States &states, std::optional<unsigned> mirrored = {}) {
    folder.write(state, states.arrays, placeIn(states, mirrored));
  }

  /// For each of `parts`, the fold of those that `digits`, lowest first, put before it.
  States foldBefore(const States &parts, ArrayRef<unsigned> digits) {
    const unsigned digit = digits.front();
    SmallVector<unsigned> others = parts.registers;
    llvm::erase(others, digit);
    States before = declare("before", parts.registers);
    const States totals = declare("totals", others);
    thread.loop(others, [&] {
      if (variables.levels[digit] == Level::Lane)
        alongLanes(digit, parts, before, totals);
      else
        alongRegisters(digit, parts, before, totals);
    });
    if (digits.size() > 1) {
      const States earlier = foldBefore(totals, digits.drop_front());
      thread.loop(parts.registers,
                  [&] { write(folder.join(read(earlier), read(before)), before); });
    }
    return before;
  }

  void alongRegisters(unsigned digit, const States &parts, const States &before,
                      const States &totals) {
    const auto mirrored = op.getReversed() ? std::optional(digit) : std::nullopt;
    write(folder.identity(), totals);
    thread.loop(digit, [&] {
      write(read(totals), before, mirrored);
      write(folder.join(read(totals), read(parts, mirrored)), totals);
    });
  }

  /// In each round, two runs of lanes swap their totals.
  void alongLanes(unsigned digit, const States &parts, const States &before, const States &totals) {
    const SmallVector<unsigned> lanes = variables.schedule.at(Level::Lane);
    const int64_t stride = variables.fixedTotal(
        ArrayRef(lanes).take_while([&](unsigned lower) { return lower != digit; }));
    write(folder.identity(), before);
    write(read(parts), totals);
    for (int64_t run = 1; run < variables.sizeOf(digit); run *= 2) {
      const State own = read(totals);
      const auto other = llvm::map_to_vector<2>(own, [&](Value value) -> Value {
        Value taken = thread.swap(value, thread.integer(run * stride));
        taken.setLoc(thread.named("other"));
        return taken;
      });
      const Value isLater = thread.compare(arith::CmpIPredicate::eq,
                                           variables.simplify(variables[digit].floorDiv(run) % 2),
                                           variables.constant(op.getReversed() ? 0 : 1));
      const State earlier = folder.select(isLater, other, folder.identity());
      write(folder.join(earlier, read(before)), before);
      // Two sums or products of numbers give the same in either order.
      write(own.size() == 1 ? folder.join(own, other)
                            : folder.join(folder.select(isLater, other, own),
                                          folder.select(isLater, own, other)),
            totals);
    }
  }

  Evaluator &evaluator;
  Thread &thread;
  Variables &variables;
  const Node &node;
  fuse::ScanOp op;
  Folder folder;
};

} // namespace

Held scanInWarp(Evaluator &evaluator, const Node &node) { return WarpScan(evaluator, node).run(); }

} // namespace fusec::lowering
