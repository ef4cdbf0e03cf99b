#include "Loops/Stack.h"

#include "Fuse/Marks.h"
#include "Loops/Stages.h"

#include <numeric>

using namespace mlir;

namespace fusec {

using fuse::Digit;
using fuse::Level;

/// One instruction has at most this many columns, and tensor cores sum as many split terms in a
/// run.
static constexpr int64_t kMaxWidth = 256;

bool hasStack(const LoopGraph &graph) { return hasMark(graph, fuse::kStacked); }

/// Whether a thread that holds a few elements along `axis` can compute `root`, from the results of
/// `before` if that is not null.
static bool liesAlong(const Node &root, unsigned axis, const Node *before, const IndexSet &rows) {
  bool lies = true;
  auto visit = [&](const Node &node) {
    lies &= &node == before ||
            (node.kind != Node::Kind::Contract && (rows | setOf(axis)).contains(node.termAxes()) &&
             !rows.intersects(setOf(node.folded)));
  };
  LoopGraph::walk(root, visit, [&](const Node &node) { return &node == before; });
  return lies;
}

std::optional<Stack> Stack::of(const LoopGraph &graph) {
  if (!hasStack(graph) || !suitsStages(graph))
    return std::nullopt;
  Stack stack;
  IndexSet widths;
  for (const Node &node : graph.nodes) {
    if (node.kind != Node::Kind::Contract)
      continue;
    const bool isFirst = stack.layers.empty();
    const Ref rows =
        isFirst ? std::ranges::max(node.operands, {},
                                   [&](Ref operand) { return graph.points(operand.node->axes); })
                : operandFrom(node, *stack.layers.back().product);
    const std::optional<unsigned> column = columnOf(node, rows);
    if (!column || widths.test(*column))
      return std::nullopt;
    const Layer layer{&node, rows, otherThan(rows, node), node.folded.front(), *column};
    if (!isFirst && layer.depth != stack.layers.back().column)
      return std::nullopt;
    stack.layers.push_back(layer);
    widths |= setOf({layer.depth, layer.column});
  }
  for (unsigned axis : widths)
    if (fuse::asConstant(graph.axes[axis].extent).value_or(INT64_MAX) > kMaxWidth)
      return std::nullopt;
  const IndexSet rows = graph.storeAxes - widths;
  if (stack.layers.size() < 2 || rows.empty() || (rows | widths).count() != graph.axes.size() ||
      !stack.layers.front().rows.node->axes.contains(rows))
    return std::nullopt;
  const Node *before = nullptr;
  for (const Layer &layer : stack.layers) {
    bool hasPlainWeights = true;
    LoopGraph::walk(*layer.columns.node,
                    [&](const Node &node) { hasPlainWeights &= !node.folds(); });
    if (!hasPlainWeights ||
        !liesAlong(*layer.rows.node, layer.depth, std::exchange(before, layer.product), rows))
      return std::nullopt;
  }
  for (const Store &store : graph.stores)
    if (!liesAlong(*store.source.node, stack.layers.back().column, before, rows))
      return std::nullopt;
  for (unsigned axis : rows)
    stack.rows.insert(stack.rows.begin(), axis);
  return stack;
}

/// Adds the digits of an axis that is a layer's depth. A thread's elements lie in runs of 16 bytes.
static void addDepth(const LoopGraph &graph, unsigned axis, DigitList &list) {
  const bool isNarrow = wordFormOf(graph) == WordForm::Exact;
  const int64_t steps =
      llvm::divideCeilSigned(graph.usualExtent(axis), stepDepthOf(wordFormOf(graph)));
  const int64_t inRun = steps % 2 == 0 ? 2 : 1;
  list.add(Level::Depth, axis, isNarrow ? 2 : 1);
  const Digit half = list.next(Level::Depth, axis, 2);
  list.add(Level::Register, axis, inRun);
  list.add(Level::Depth, axis, 4);
  list.add(half);
  list.add(Level::Register, axis, steps / inRun);
}

fuse::Schedule scheduleOf(const LoopGraph &graph, const Stack &stack, StackShape shape) {
  const unsigned row = stack.rows.front(), column = stack.layers.back().column;
  const int64_t eights = llvm::divideCeilSigned(graph.usualExtent(column), 8);
  const int64_t inRun = std::gcd<int64_t>(eights, wordFormOf(graph) == WordForm::Exact ? 4 : 2);
  DigitList list(graph);
  list.add(Level::Register, column, 2);
  list.add(Level::Register, row, 2);
  list.add(Level::Register, column, inRun);
  list.add(Level::Lane, column, 4);
  list.add(Level::Register, column, eights / inRun);
  list.add(Level::Lane, row, 8);
  list.add(Level::Warp, row, 4);
  list.add(Level::Warp, row, shape.warpgroups);
  for (const Stack::Layer &layer : stack.layers)
    addDepth(graph, layer.depth, list);
  // Only as many blocks as the GPU holds, since each has to fetch all weights.
  int64_t blocks = graph.target().multiprocessors * shape.residency;
  for (unsigned axis : stack.rows) {
    const std::optional<int64_t> extent = fuse::asConstant(graph.axes[axis].extent);
    const int64_t size =
        extent ? std::clamp<int64_t>(llvm::divideCeilSigned(*extent, list.covered[axis]), 1, blocks)
               : blocks;
    list.add(Level::Grid, axis, size);
    list.addRest(graph, Level::Serial, axis);
    blocks /= size;
  }
  return {.loop = fuse::MainLoop::Staged,
          .digits = list.byLevel(),
          .residency = shape.residency,
          .columns = 8 * eights};
}

/// The digits of `axis` at `level`, in the schedule's order.
static MatrixLayout::Digits digitsOf(const fuse::Schedule &schedule, Level level, unsigned axis) {
  return llvm::filter_to_vector(
      schedule.at(level), [&](unsigned digit) { return schedule.digits[digit].axis == axis; });
}

/// Adds the digits of the columns, which for all but the last layer are the next one's depth.
static void placeColumns(Variables &variables, const Stack::Layer &layer, MatrixLayout &matrix) {
  const fuse::Schedule &schedule = variables.schedule;
  MatrixLayout::Digits own;
  Substitution moved;
  for (unsigned digit : digitsOf(schedule, Level::Depth, layer.column))
    if (variables.sizeOf(digit) == 4) {
      moved[variables[digit]] = variables[matrix.t.front()];
    } else {
      own.push_back(variables.add(std::string(variables.names[digit]), 2, Level::Register));
      moved[variables[digit]] = variables[own.back()];
    }
  llvm::append_range(own, digitsOf(schedule, Level::Register, layer.column));
  matrix.placement = substitute(variables.scheduled, moved);
  matrix.r = {own.front()};
  matrix.j.assign(own.begin() + 1, own.end());
}

llvm::Expected<StackPlan> StackPlan::of(Variables &variables) {
  const fuse::Schedule &schedule = variables.schedule;
  const std::optional<Stack> stack = Stack::of(variables.graph);
  if (!stack || llvm::none_of(kStackShapes, [&](StackShape shape) {
        return scheduleOf(variables.graph, *stack, shape) == schedule;
      }))
    return llvm::createStringError("its digits do not suit a stack of products");
  StackPlan plan{*stack};
  const MatrixLayout::Digits lanes = schedule.at(Level::Lane), warps = schedule.at(Level::Warp);
  for (const Stack::Layer &layer : stack->layers) {
    const MatrixLayout::Digits depth = digitsOf(schedule, Level::Depth, layer.depth);
    MatrixLayout matrix{.product = layer.product,
                        .rows = layer.rows,
                        .columns = layer.columns,
                        .t = {lanes[0]},
                        .h = digitsOf(schedule, Level::Register, stack->rows.front()),
                        .g = {lanes[1]},
                        .w = {warps[0]},
                        .pair = MatrixLayout::Digits(ArrayRef(depth).drop_back(2)),
                        .word = {depth[depth.size() - 2]},
                        .e = {depth.back()},
                        .warpgroups = MatrixLayout::Digits(llvm::drop_begin(warps)),
                        .steps = digitsOf(schedule, Level::Register, layer.depth)};
    placeColumns(variables, layer, matrix);
    llvm::Expected<StageLayout> stage = StageLayout::of(variables, matrix);
    if (!stage)
      return stage.takeError();
    plan.loops.emplace_back(std::move(matrix), std::move(*stage));
  }
  return plan;
}

} // namespace fusec
