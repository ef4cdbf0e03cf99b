#include "Loops/HaloLayout.h"

#include "Loops/Budgets.h"

using namespace mlir;

namespace fusec {

using fuse::Digit;
using fuse::Level;

/// Adds the digits of the results' columns, around `pair`, the two pixels of a thread.
static void addColumns(const LoopGraph &graph, const Halo &halo, Digit pair, DigitList &list,
                       HaloLayout &layout) {
  const unsigned channel = halo.channel;
  fuse::Schedule &schedule = layout.schedule;
  if (!halo.outer) {
    list.add(Level::Register, channel, 4);
    list.add(pair);
    list.add(Level::Lane, channel, 4);
  } else {
    schedule.loop = fuse::MainLoop::Staged;
    schedule.columns = static_cast<int64_t>(llvm::alignTo(graph.usualExtent(halo.outerColumn), 8));
    schedule.swap = dependsOn(*halo.outer->operands[1].node, *halo.window) ? 1 : 0;
    schedule.stages = 2;
    list.add(Level::Register, halo.outerColumn, 2);
    list.add(pair);
    list.add(Level::Lane, halo.outerColumn, 4);
    list.add(Level::Register, halo.outerColumn, schedule.columns / 8);
    // Four adjacent channels are two 16-bit words, or one of floats in each of two instructions.
    const bool isNarrow = wordFormOf(graph) == WordForm::Exact;
    list.add(isNarrow ? Level::Depth : Level::Register, channel, 2);
    const Digit half = list.next(Level::Depth, channel, 2);
    list.add(Level::Depth, channel, 4);
    list.add(half);
  }
  list.add(Level::Register, channel, layout.shape.channels / HaloLayout::kGroup);
}

static HaloLayout layOut(const LoopGraph &graph, const Halo &halo, const HaloShape &shape) {
  const WordForm form = wordFormOf(graph);
  HaloLayout layout{.shape = shape, .stepDepth = stepDepthOf(form) * (isSplit(form) ? 2 : 1)};
  const unsigned across = halo.sides[0].axis;
  const unsigned down = halo.sides[halo.down()].axis;
  DigitList list(graph);
  addColumns(graph, halo, list.next(Level::Register, across, 2), list, layout);
  list.add(Level::Register, down, shape.height);
  const int64_t apart = list.covered[across] * halo.sides[0].stride;
  list.add(Level::Lane, across, shape.lanesAcross);
  list.add(Level::Lane, down, 8 / shape.lanesAcross);
  const int64_t warpsDown = 4 / shape.warpsAcross;
  list.add(Level::Warp, across, shape.warpsAcross);
  list.add(Level::Warp, down, warpsDown);
  list.add(Level::Warp, down, shape.warps / 4);

  for (const Halo::Side &side : halo.sides) {
    layout.results.push_back(list.covered[side.axis]);
    layout.lengths.push_back((layout.results.back() - 1) * side.stride + 1 +
                             (side.tap ? (graph.usualExtent(*side.tap) - 1) * side.dilation : 0));
  }
  layout.lengths.front() += layout.lengths.front() % 2;
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(graph.axes.size())))
    if (axis == halo.channel)
      list.add(Level::Serial, axis,
               llvm::divideCeilSigned(graph.usualExtent(axis), shape.channels));
    else if (graph.storeAxes.test(axis))
      list.addRest(graph, Level::Grid, axis);
    else
      list.add(Level::Register, axis, graph.usualExtent(axis));
  layout.schedule.digits = list.byLevel();

  // All warps take as many, since a branch would keep a warp's groups from overlapping.
  layout.groups = shape.warps * llvm::divideCeilSigned(llvm::product_of(layout.lengths),
                                                       HaloLayout::kGroup * shape.warps);
  // Eight lanes read two pixels at a time, which should be half of the banks apart.
  layout.pitch = shape.channels + (apart % 4 == 2 ? 8 : 4);
  layout.steps = llvm::divideCeilSigned(graph.usualExtent(halo.depth), layout.stepDepth);
  layout.bytes = layout.groups * (HaloLayout::kGroup * layout.pitch * 4 +
                                  layout.steps * partsOf(form) * 32 * kSlotBytes);
  for (const Node *weight : halo.weights)
    layout.weights += static_cast<int64_t>(graph.points(weight->axes - setOf(halo.channel)));
  layout.bytes +=
      static_cast<int64_t>(llvm::alignTo(layout.weights * shape.channels * 4, kSharedAlignment));
  return layout;
}

SmallVector<HaloLayout, 0> HaloLayout::allOf(const LoopGraph &graph, const Halo &halo) {
  SmallVector<HaloLayout, 0> all;
  for (int64_t channels : {16, 32})
    for (int64_t warps : {4, 8})
      for (int64_t height : {1, 2, 3, 4, 7})
        for (int64_t lanesAcross : {8, 4, 2})
          for (int64_t warpsAcross : {1, 2, 4})
            all.push_back(layOut(graph, halo, {height, lanesAcross, warpsAcross, warps, channels}));
  return all;
}

llvm::Expected<HaloLayout> HaloLayout::of(const LoopGraph &graph, const Halo &halo,
                                          const fuse::Schedule &schedule) {
  for (HaloLayout &layout : allOf(graph, halo)) {
    layout.schedule.residency = schedule.residency;
    if (layout.schedule == schedule)
      return std::move(layout);
  }
  return llvm::createStringError("its digits do not suit a window over a product");
}

} // namespace fusec
