// The kernels of a sort. include/fusec/device/sorting.cuh has their steps.

#include "Loops/ScatterLayout.h"
#include "Lowering/FixedGroups.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace fusec::lowering {
namespace {

constexpr int64_t kThreads = SortLayout::kThreads, kDigits = SortLayout::kDigits, kWarp = 32;

class SortLowering {
public:
  SortLowering(FixedGroup &group, fuse::SortOp op)
      : group(group), op(op), layout(op), keys(group.inputs.at(op.getKeys())),
        result{group.memories.at(group.op.getResult(0)), group.memories.at(group.op.getResult(1))},
        tiles(fuse::simplify(op.countKeys().ceilDiv(SortLayout::kTile))) {}

  void run() {
    if (layout.passes.empty())
      rankKeys();
    else
      sortByDigits();
    if (!group.op.getResult(2).use_empty())
      findStarts();
    group.program.getBody()->back().setAttr(
        "name",
        StringAttr::get(op.getContext(), group.program.getName() + "_" + group.op.getName()));
  }

private:
  /// Sorted keys, and their order.
  using Pair = std::array<Memory, 2>;

  void launch(const Twine &suffix, const Twine &summary, AffineExpr blocks, int64_t threads,
              function_ref<void(Thread &)> body) {
    Variables variables(group.graph, {});
    Thread thread(group.program, group.op.getName() + suffix, summary, variables, threads);
    thread.func.setBlocksAttr(thread.builder.getAttr<kernel::SizeAttr>(fuse::simplify(blocks)));
    body(thread);
  }

  /// A kernel with a thread for each of `count` items.
  void launchEach(StringRef suffix, StringRef summary, AffineExpr count,
                  function_ref<void(Thread &, AffineExpr)> body) {
    launch(suffix, summary, count.ceilDiv(kThreads), kThreads, [&](Thread &thread) {
      Variables &variables = thread.variables;
      const unsigned block = thread.define("block", fuse::simplify(count.ceilDiv(kThreads)),
                                           thread.builtin("blockIdx.x"));
      const AffineExpr item = variables[block] * kThreads + variables[thread.number];
      thread.when(thread.holds(Bound{item, count}), [&] { body(thread, item); });
    });
  }

  void rankKeys() {
    launchEach("_ranks", "Sorts the keys: each counts those that come before it.", op.countKeys(),
               [&](Thread &thread, AffineExpr item) {
                 thread.call("placeKey", {thread.argument(result[0], true),
                                          thread.argument(result[1], true), thread.argument(keys),
                                          thread.narrow(op.countKeys()), thread.narrow(item)});
               });
  }

  void findStarts() {
    launchEach("_starts", "Finds where each place's keys start among the sorted ones.",
               op.countPlaces() + 1, [&](Thread &thread, AffineExpr place) {
                 thread.store(thread.apply("countKeysBelow",
                                           {thread.argument(result[0]),
                                            thread.narrow(op.countKeys()), thread.narrow(place)},
                                           {}, thread.builder.getI32Type()),
                              thread.argument(group.memories.at(group.op.getResult(2)), true),
                              place);
               });
  }

  /// One of the pair that `pass` stores to.
  Value pointerOf(Thread &thread, size_t pass, size_t part, bool written) {
    if (fuse::asConstant(layout.passes.back()) || pass + 1 == layout.passes.size())
      return thread.argument(((layout.passes.size() - pass) % 2 == 1 ? result : spare)[part],
                             written);
    const Value isResult = thread.apply("storesResult", thread.narrow(op.countPlaces()),
                                        static_cast<int64_t>(pass), thread.builder.getI1Type());
    return arith::SelectOp::create(
        thread.builder, thread.named(Twine(written ? "to" : "from") + (part ? "_order" : "_keys")),
        isResult, thread.argument(result[part], written), thread.argument(spare[part], written));
  }

  /// Runs `body` unless the first pass has found the keys in order.
  void unlessSorted(Thread &thread, Thread::Body body) {
    const Value descents = thread.load(thread.argument(totals), thread.variables.constant(kDigits));
    descents.getDefiningOp()->setLoc(thread.named("descents"));
    thread.when(arith::CmpIOp::create(thread.builder, thread.named(), arith::CmpIPredicate::sgt,
                                      descents, thread.integer(0)),
                body);
  }

  void sortByDigits() {
    const Type word = keys.type.getElementType();
    const AffineExpr rows = getAffineConstantExpr(kDigits + 1, op.getContext());
    Memories &memories = group.memories;
    counts = memories.allocateForGroup("digit_counts", fuse::TensorType::get({rows, tiles}, word));
    totals = memories.allocateForGroup("digit_totals", fuse::TensorType::get(rows, word));
    if (layout.passes.size() > 1)
      spare = {memories.allocateForGroup("spare_keys", keys.type),
               memories.allocateForGroup("spare_order", keys.type)};
    for (size_t pass = 0; pass < layout.passes.size(); ++pass)
      sortByDigit(pass);
  }

  void sortByDigit(size_t pass) {
    const AffineExpr isNeeded = layout.passes[pass];
    const auto number = static_cast<int64_t>(pass);
    const Type word = keys.type.getElementType();
    auto source = [&](Thread &thread, size_t part) {
      return pass == 0 ? thread.argument(keys) : pointerOf(thread, pass - 1, part, false);
    };
    launch("_count" + Twine(pass),
           llvm::formatv("Counts each tile's keys by their byte {0}{1}.", pass,
                         pass == 0 ? ", and checks whether they are in order already" : ""),
           tiles * isNeeded, kThreads, [&](Thread &thread) {
             const Value tally = thread.shared("tally", kDigits + 1, word);
             auto count = [&] {
               thread.call("countDigits",
                           {thread.argument(counts, true), source(thread, 0),
                            thread.narrow(op.countKeys()), tally},
                           number);
             };
             if (pass > 0)
               return unlessSorted(thread, count);
             thread.call("assumeSorted",
                         {thread.argument(result[0], true), thread.argument(result[1], true),
                          thread.argument(counts, true), thread.argument(keys),
                          thread.narrow(op.countKeys()), tally});
             count();
           });
    launch("_offsets" + Twine(pass), "Sums each digit's counts over the tiles before.",
           isNeeded * (pass == 0 ? kDigits + 1 : kDigits), kWarp, [&](Thread &thread) {
             auto sum = [&] {
               thread.call("sumCounts", {thread.argument(counts, true),
                                         thread.argument(totals, true), thread.narrow(tiles)});
             };
             pass == 0 ? sum() : unlessSorted(thread, sum);
           });
    launch("_move" + Twine(pass), llvm::formatv("Orders the keys by their byte {0}.", pass),
           tiles * isNeeded, kThreads, [&](Thread &thread) {
             const Value tally = thread.shared("tally", (kThreads / kWarp + 1) * kDigits, word);
             unlessSorted(thread, [&] {
               thread.call("moveKeys",
                           {pointerOf(thread, pass, 0, true), pointerOf(thread, pass, 1, true),
                            source(thread, 0), source(thread, 1), thread.argument(counts),
                            thread.argument(totals), thread.narrow(op.countKeys()), tally},
                           number);
             });
           });
  }

  FixedGroup &group;
  fuse::SortOp op;
  const SortLayout layout;
  const Memory keys;
  const Pair result;
  const AffineExpr tiles;
  Pair spare;
  Memory counts, totals;
};

} // namespace

void lowerSort(FixedGroup &group, fuse::SortOp op) { SortLowering(group, op).run(); }

} // namespace fusec::lowering
