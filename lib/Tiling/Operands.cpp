#include "Tiling/Operands.h"

#include "Fuse/Berth.h"
#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Fuse/Groups.h"
#include "Fuse/ScatterOps.h"
#include "Loops/Budgets.h"
#include "Loops/Prune.h"
#include "Loops/Shapes.h"
#include "Tiling/Cost.h"
#include "Tiling/Search.h"
#include "Tiling/SharedCopies.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec::tiling {

using namespace fuse;

static constexpr StringLiteral kLayoutNames[] = {"kept", "depth", "across"};
/// What a copy that transposes takes, over one that does not; and what storing in another order
/// adds, as a share of the stores.
static constexpr double kCopyScale = 1.15, kReorderShare = 0.1;
/// That share where another product has to store or read an image's outermost axis last. Its tiles
/// then span many images, and lose the overlap of their windows.
static constexpr double kOutermostShare = 2.5;
/// A depth that fills lines this much worse than another is given up for that.
static constexpr double kPoorFill = 0.7;

std::string textOf(Layouts layouts) {
  return llvm::formatv("{0} {1}", kLayoutNames[static_cast<size_t>(layouts[0])],
                       kLayoutNames[static_cast<size_t>(layouts[1])]);
}

std::optional<Layouts> parseLayouts(StringRef text) {
  for (Layout left : {Layout::Kept, Layout::Depth, Layout::Across})
    for (Layout right : {Layout::Kept, Layout::Depth, Layout::Across})
      if (textOf({left, right}) == text.trim())
        return Layouts{left, right};
  return std::nullopt;
}

namespace {

/// An operand's terms, as its view reads its source.
struct Reading {
  Reading(ContractOp product, ViewOp view)
      : program(product->getParentOfType<ProgramOp>()), extents(view.getType().getShape()),
        sizes(view.getSource().getType().getShape()), indices(view.getIndex().getResults()),
        isWindow(indices.size()) {
    for (int64_t axis : product.getAxes())
      summed.set(axis);
    for (auto [index, size, window] : llvm::zip(indices, sizes, isWindow)) {
      const IndexSet axes = setOf(index);
      double points = 1;
      for (unsigned axis : axes)
        points *= static_cast<double>(program.getUsual(extents[axis]));
      window =
          axes.intersects(summed) && !summed.contains(axes) &&
          (points > static_cast<double>(program.getUsual(size)) || !isWithin(index, size, extents));
    }
    // An index that shares an axis with a window is part of it.
    for (bool grew = true; std::exchange(grew, false);)
      for (auto [index, window] : llvm::zip(indices, isWindow))
        if (window || inWindows.intersects(setOf(index))) {
          window = true;
          grew |= inWindows |= setOf(index);
        }
  }

  /// The axes that are in no window, slowest first.
  SmallVector<unsigned> freeAxes() const {
    SetVector<unsigned> axes;
    for (AffineExpr index : indices) {
      LinearForm form = LinearForm::of(index);
      std::ranges::stable_sort(form.terms, std::greater(), &LinearForm::Term::weight);
      for (const LinearForm::Term &term : form.terms)
        for (unsigned axis : setOf(term.atom) - inWindows)
          axes.insert(axis);
    }
    return llvm::to_vector(axes);
  }

  ProgramOp program;
  ArrayRef<AffineExpr> extents, sizes, indices;
  IndexSet summed, inWindows;
  /// For each axis of the source, whether several terms read one of its elements.
  SmallVector<bool> isWindow;
};

} // namespace

/// The axis that `layout` puts along adjacent elements: the longest of its kind.
static std::optional<unsigned> lastAxisOf(ContractOp product, unsigned operand, Layout layout) {
  const Reading own(product, product.getOperand(operand).getDefiningOp<ViewOp>());
  const Reading other(product, product.getOperand(1 - operand).getDefiningOp<ViewOp>());
  IndexSet live;
  if (product.getLive())
    live = setOf(product.getLive()->getConstraints());
  ProgramOp program = own.program;
  auto lengthOf = [&](unsigned axis) { return program.getUsual(own.extents[axis]); };
  auto longest = [&](const IndexSet &excluded) {
    std::optional<unsigned> best;
    for (unsigned axis : own.freeAxes()) {
      const bool isShared = setOf(other.indices).test(axis), isDepth = layout == Layout::Depth;
      if (own.summed.test(axis) == isDepth && isShared == isDepth && !excluded.test(axis) &&
          (!best || lengthOf(axis) >= lengthOf(*best)))
        best = axis;
    }
    return best;
  };
  // Where the other operand has a window along an axis, it cannot have its depth there too.
  const std::optional<unsigned> best = longest(live | other.inWindows), any = longest(live);
  auto fillOf = [&](std::optional<unsigned> axis) {
    const int64_t length = axis ? lengthOf(*axis) : 0;
    const int64_t line = kTileRowBytes / typeOf(product.getOperand(operand)).getElementBytes();
    return static_cast<double>(length) /
           static_cast<double>(llvm::alignTo(std::max<int64_t>(length, 1), line));
  };
  return layout == Layout::Across || fillOf(best) < kPoorFill * fillOf(any) ? any : best;
}

Operands::Operands(GroupOp group, ContractOp product, DenseSet<Value> &settled)
    : group(group), product(product), settled(settled) {
  // Drafts come last, so that they change the place of no op.
  OpBuilder builder(group.getBody()->getTerminator());
  SmallVector<Value> originals(product.getOperands());
  for (OpOperand &operand : product->getOpOperands())
    if (const TensorType type = typeOf(operand.get()); !operand.get().getDefiningOp<ViewOp>()) {
      drafts.push_back(ViewOp::create(builder, operand.get().getLoc(), type, operand.get(),
                                      builder.getMultiDimIdentityMap(type.getRank()), FloatAttr()));
      operand.set(drafts.back()->getResult(0));
    }
  for (unsigned operand : {0, 1})
    for (Layout layout : {Layout::Depth, Layout::Across})
      copies[operand][static_cast<size_t>(layout)] = prepare(operand, layout);
  product->setOperands(originals);
}

Operands::~Operands() {
  for (Operation *draft : llvm::reverse(drafts))
    if (draft->use_empty())
      draft->erase();
  const unsigned inputs = group.getInputs().size();
  group.getBody()->eraseArguments(inputs, group.getBody()->getNumArguments() - inputs);
  // Only a group that has changed may lose ops, since a cut is known by its place.
  if (changed)
    prune(group);
}

std::optional<Operands::Copy> Operands::prepare(unsigned operand, Layout layout) {
  const std::optional<unsigned> last = lastAxisOf(product, operand, layout);
  if (!last)
    return std::nullopt;
  auto view = product.getOperand(operand).getDefiningOp<ViewOp>();
  const Reading reading(product, view);
  OpBuilder builder(group.getBody()->getTerminator());
  // The tensor has the source's windows as they are, and the other axes of the terms.
  SmallVector<AffineExpr> shape, inTensor, inSource(reading.indices);
  SmallVector<AffineExpr> renamed(reading.extents.size(), builder.getAffineConstantExpr(0));
  auto add = [&](AffineExpr size, AffineExpr index) {
    shape.push_back(size);
    inTensor.push_back(index);
    return builder.getAffineDimExpr(shape.size() - 1);
  };
  const SmallVector<unsigned> free = reading.freeAxes();
  for (auto [place, size, isWindow] : llvm::zip(inSource, reading.sizes, reading.isWindow)) {
    for (unsigned axis : free)
      if (axis != *last && place.isFunctionOfDim(axis) && renamed[axis] == 0)
        renamed[axis] = add(reading.extents[axis], builder.getAffineDimExpr(axis));
    if (isWindow)
      place = add(size, place);
  }
  const Type element = view.getType().getElementType();
  const int64_t bytes = view.getType().getElementBytes();
  const AffineExpr length = reading.extents[*last];
  // Whole lines reach shared memory fastest, but are much padding for a short row.
  const bool isLong = ProgramOp(reading.program).getUsual(length) * bytes >= 4 * kTileRowBytes;
  const int64_t unit = (isLong ? kTileRowBytes : kUnitBytes) / bytes;
  renamed[*last] = add(simplify(length.ceilDiv(unit) * unit), builder.getAffineDimExpr(*last));
  for (auto [place, isWindow] : llvm::zip(inSource, reading.isWindow))
    place = isWindow ? place : simplify(place.replaceDims(renamed), shape);

  const unsigned symbols = ProgramOp(reading.program).getSignature().getDims().size();
  auto mapOf = [&](size_t rank, ArrayRef<AffineExpr> results) {
    return AffineMap::get(rank, symbols, results, builder.getContext());
  };
  // A window's padding is its reader's. With it, the copy would differ from another product's.
  const bool staysInside = llvm::all_of(llvm::zip(inSource, reading.sizes), [&](auto axis) {
    return isWithin(std::get<0>(axis), std::get<1>(axis), shape);
  });
  FloatAttr fill = staysInside ? FloatAttr() : view.getFillAttr();
  if (!fill && shape.back() != length)
    fill = builder.getF64FloatAttr(0);
  const TensorType type = TensorType::get(shape, element);
  Copy copy{.reordered = findReordered(view, *last)};
  copy.tensor = ViewOp::create(builder, view.getSource().getLoc(), type, view.getSource(),
                               mapOf(shape.size(), inSource), fill);
  copy.argument = group.getBody()->addArgument(type, view.getSource().getLoc());
  copy.reader = ViewOp::create(builder, view.getLoc(), view.getType(), copy.argument,
                               mapOf(reading.extents.size(), inTensor), view.getFillAttr());
  drafts.append({copy.tensor, copy.reader});
  return copy;
}

/// The input of its group that `view` shows, if it shows one.
static Value storedBehind(ViewOp view) {
  auto source = dyn_cast<BlockArgument>(view.getSource());
  return source ? view->getParentOp()->getOperand(source.getArgNumber()) : Value();
}

static AffineMap movingLast(unsigned axis, TensorType type) {
  SmallVector<unsigned> order = llvm::to_vector(llvm::seq(type.getRank()));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return AffineMap::getPermutationMap(order, type.getContext());
}

/// Has `producer` yield its result with the axes in the order `forward`.
static ViewOp yieldPermuted(GroupOp producer, AffineMap forward, Type element) {
  Operation *yield = producer.getBody()->getTerminator();
  const Value yielded = yield->getOperand(0);
  OpBuilder builder(yield);
  auto view = ViewOp::create(
      builder, yielded.getLoc(),
      TensorType::get(applyPermutationMap(forward, typeOf(yielded).getShape()), element), yielded,
      inversePermutation(forward), FloatAttr());
  yield->setOperand(0, view);
  return view;
}

/// Whether the group only maps parameters. Those keep their order, so it may have to transpose.
static bool mapsParameters(GroupOp group) {
  return llvm::none_of(*group.getBody(), llvm::IsaPred<ContractOp, ReduceOp, ScanOp>) &&
         llvm::all_of(group.getInputs(), llvm::IsaPred<BlockArgument>);
}

/// The cycles that `group` takes longer if it stores `axis` last; infinite if it cannot.
static double delayOf(GroupOp group, unsigned axis) {
  auto cycles = [&] {
    const LoopGraph graph(group);
    if (runsInStages(group)) {
      const auto ranked = rankShapes(graph);
      return ranked.empty() ? HUGE_VAL : ranked.front().first;
    }
    if (graph.axes.size() > kMaxAxes)
      return HUGE_VAL;
    const auto ranked = search(Workload(graph), nullptr, HUGE_VAL, /*isRough=*/true);
    return ranked.empty() ? HUGE_VAL : ranked.front().cycles;
  };
  const double before = cycles();
  Value result = group.getResult(0);
  const TensorType type = typeOf(result);
  ViewOp view = yieldPermuted(group, movingLast(axis, type), type.getElementType());
  result.setType(view.getType());
  const double after = cycles();
  result.setType(type);
  view.replaceAllUsesWith(view.getSource());
  view.erase();
  return after == HUGE_VAL ? after : std::max(after - before, 0.0);
}

std::optional<unsigned> Operands::findReordered(ViewOp operand, unsigned last) const {
  const Value stored = storedBehind(operand);
  if (!stored || llvm::is_contained(drafts, operand))
    return std::nullopt;
  auto producer = stored.getDefiningOp<GroupOp>();
  if (!producer || producer.getNumResults() != 1 ||
      llvm::any_of(partsWith(stored), [&](Value part) {
        return settled.contains(part) || !llvm::all_of(part.getUsers(), readsAnyLayout);
      }))
    return std::nullopt;
  const ArrayRef<AffineExpr> indices = operand.getIndex().getResults();
  const AffineExpr axis = getAffineDimExpr(last, stored.getContext());
  const int64_t unit = kUnitBytes / operand.getType().getElementBytes();
  auto moves = [&](AffineExpr index) { return index.isFunctionOfDim(last); };
  const unsigned place = llvm::find_if(indices, moves) - indices.begin();
  const AffineExpr shift = simplify(indices[place] - axis, operand.getType().getShape());
  if (llvm::count_if(indices, moves) != 1 || moves(shift) ||
      shift.getLargestKnownDivisor() % unit != 0 ||
      typeOf(stored).getShape()[place].getLargestKnownDivisor() % unit != 0 ||
      !llvm::all_of(indices,
                    [](AffineExpr index) {
                      return llvm::all_of(LinearForm::of(index).terms, [](LinearForm::Term term) {
                        return isa<AffineDimExpr>(term.atom);
                      });
                    }) ||
      (runsInStages(producer) && delayOf(producer, place) == HUGE_VAL))
    return std::nullopt;
  return place;
}

ContractOp productToLayOut(GroupOp group) {
  auto products = group.getOps<ContractOp>();
  if (group.getSchedule() || runsInStages(group) || !llvm::hasSingleElement(products) ||
      !suitsTensorCores(*products.begin()))
    return nullptr;
  return *products.begin();
}

/// The same for values of different groups that are computed alike from the same tensors.
static llvm::hash_code recipeOf(Value value, DenseMap<Value, llvm::hash_code> &known) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return hash_value(argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber()));
  if (!known.contains(value)) {
    const llvm::hash_code hash = OperationEquivalence::computeHash(
        value.getDefiningOp(), [&](Value operand) { return recipeOf(operand, known); },
        OperationEquivalence::ignoreHashValue, OperationEquivalence::IgnoreLocations);
    known[value] = llvm::hash_combine(hash, cast<OpResult>(value).getResultNumber());
  }
  return known[value];
}

SmallVector<Operands::Copy *> Operands::offered() {
  SmallVector<Copy *> all;
  for (std::optional<Copy> &copy : llvm::concat<std::optional<Copy>>(copies[0], copies[1]))
    if (copy)
      all.push_back(&*copy);
  return all;
}

void Operands::consult(ArrayRef<GroupOp> undecided) {
  SetVector<Operation *> readers;
  for (Value input : group.getInputs())
    readers.insert_range(input.getUsers());
  auto recipe = [](Value value) {
    DenseMap<Value, llvm::hash_code> known;
    return recipeOf(value, known);
  };
  SmallVector<llvm::hash_code> made, wanted;
  for (Operation *other : llvm::make_filter_range(readers, llvm::IsaPred<GroupOp>)) {
    auto reader = cast<GroupOp>(other);
    if (reader.getDeclined() == kCopyReason)
      made.push_back(recipe(reader.getBody()->getTerminator()->getOperand(0)));
    else if (llvm::is_contained(undecided, reader))
      if (ContractOp its = productToLayOut(reader))
        for (Operands theirs(reader, its, settled); const Copy *copy : theirs.offered())
          wanted.push_back(recipe(ViewOp(copy->tensor)));
  }
  for (Copy *copy : offered()) {
    const llvm::hash_code own = recipe(copy->tensor);
    // A product that only has to read its operand may well do without the copy.
    const bool isComputed = !isa<BlockArgument>(skipViews(copy->tensor));
    const auto sharers = static_cast<double>(1 + (isComputed ? llvm::count(wanted, own) : 0));
    copy->share = llvm::is_contained(made, own) ? 0 : 1 / sharers;
  }
}

bool Operands::offers(Layouts layouts) const {
  return llvm::all_of(llvm::zip(copies, layouts), [](auto pair) {
    auto [all, layout] = pair;
    return layout == Layout::Kept || all[static_cast<size_t>(layout)].has_value();
  });
}

/// Whether a product other than `own` reads `stored` in windows.
static bool hasOtherWindows(Value stored, ContractOp own) {
  for (Operation *reader : stored.getUsers())
    for (ContractOp product : reader->getRegion(0).getOps<ContractOp>())
      for (Value operand : product->getOperands())
        if (auto view = operand.getDefiningOp<ViewOp>();
            product != own && view && storedBehind(view) == stored &&
            llvm::is_contained(Reading(product, view).isWindow, true))
          return true;
  return false;
}

double Operands::cost(Layouts layouts) const {
  const DenseSet<Value> constants = findConstants(group);
  double cycles = 0;
  for (auto [all, layout] : llvm::zip(copies, layouts))
    if (std::optional<Copy> copy = all[static_cast<size_t>(layout)]) {
      const double bytes = usualBytesOf(copy->tensor);
      if (copy->reordered) {
        const Value stored = storedBehind(copy->tensor);
        auto producer = stored.getDefiningOp<GroupOp>();
        const bool isOutermost =
            copy->reordered == 0U && typeOf(stored).getRank() > 3 &&
            (!producer.getOps<ContractOp>().empty() || hasOtherWindows(stored, product));
        const double least =
            (isOutermost ? kOutermostShare : kReorderShare) * bytes / kMemoryBytesPerCycle;
        if (runsInStages(producer))
          cycles += least + delayOf(producer, *copy->reordered);
        else if (mapsParameters(producer))
          cycles += std::max(least, delayOf(producer, *copy->reordered));
        else
          cycles += least;
        continue;
      }
      const LoopGraph graph(copy->tensor.getResult(), [](Value) { return false; });
      double read = 0;
      for (const Node &node : graph.nodes)
        read += node.kind == Node::Kind::Load ? graph.bytesReached(node.value, node.axes) : 0;
      // A copy that is prepared once costs no time, but must not take back what packed weights
      // save.
      if (!constants.contains(copy->tensor) || bytes >= 2 * read)
        cycles +=
            copy->share * (kLaunchCycles + kCopyScale * (bytes + read) / kMemoryBytesPerCycle);
    }
  return cycles;
}

void Operands::suppose(Layouts layouts, function_ref<void()> visit) {
  const SmallVector<Value> originals(product.getOperands());
  for (auto [operand, all, layout] : llvm::zip(product->getOpOperands(), copies, layouts))
    if (std::optional<Copy> &copy = all[static_cast<size_t>(layout)])
      operand.set(copy->reader);
  visit();
  product->setOperands(originals);
}

/// Has the group that stores `stored` put `axis` last, and all that read it follow.
static void reorder(Value stored, unsigned axis, Type element) {
  auto producer = stored.getDefiningOp<GroupOp>();
  OpBuilder builder(stored.getContext());
  const TensorType old = typeOf(stored);
  const AffineMap forward = movingLast(axis, old);
  const TensorType type = TensorType::get(applyPermutationMap(forward, old.getShape()), element);
  yieldPermuted(producer, forward, element);
  stored.setType(type);
  if (std::optional<Berth> berth = Berth::of(producer)) {
    berth->axis = inversePermutation(forward).getDimPosition(berth->axis);
    berth->giveTo(producer);
  }
  for (OpOperand &use : stored.getUses()) {
    Block *body = cast<GroupOp>(use.getOwner()).getBody();
    BlockArgument argument = body->getArgument(use.getOperandNumber());
    argument.setType(type);
    builder.setInsertionPointToStart(body);
    ViewOp restored;
    for (OpOperand &inner : llvm::make_early_inc_range(argument.getUses())) {
      if (auto view = dyn_cast<ViewOp>(inner.getOwner())) {
        const AffineMap index = view.getIndex();
        view.setIndex(AffineMap::get(index.getNumDims(), index.getNumSymbols(),
                                     applyPermutationMap(forward, index.getResults()),
                                     builder.getContext()));
        continue;
      }
      if (!restored)
        restored = ViewOp::create(builder, argument.getLoc(), old, argument, forward, FloatAttr());
      inner.set(restored);
    }
  }
}

void Operands::outline(const Copy &copy, unsigned operand) {
  OpBuilder builder(group);
  const TensorType type = typeOf(copy.argument);
  auto own = GroupOp::create(builder, copy.argument.getLoc(), type,
                             (group.getName() + (operand == 0 ? "_left" : "_right")).str(),
                             group.getInputs(), ScheduleAttr(), builder.getStringAttr(kCopyReason));
  IRMapping clones;
  group.getRegion().cloneInto(&own.getRegion(), clones);
  Block *body = own.getBody();
  body->getTerminator()->setOperands(clones.lookup(ViewOp(copy.tensor).getResult()));
  prune(own);
  group.getInputsMutable().append(own.getResult(0));
  ViewOp reader = copy.reader;
  reader->moveBefore(product);
  reader.getSourceMutable().assign(
      group.getBody()->insertArgument(group.getInputs().size() - 1, type, copy.argument.getLoc()));
  product.setOperand(operand, reader);
  settled.insert(own.getResult(0));
}

void Operands::apply(Layouts layouts) {
  for (auto [operand, all, layout] : llvm::enumerate(copies, layouts)) {
    std::optional<Copy> &copy = all[static_cast<size_t>(layout)];
    auto source = dyn_cast<BlockArgument>(skipViews(product.getOperand(operand)));
    const Value stored = source ? group.getInputs()[source.getArgNumber()] : Value();
    // Both operands may read one tensor, which has only one order.
    if (copy && copy->reordered && !settled.contains(stored))
      for (Value part : partsWith(stored))
        reorder(part, *copy->reordered, typeOf(copy->argument).getElementType());
    else if (copy)
      outline(*copy, operand);
    if (stored && (!copy || copy->reordered))
      settled.insert_range(partsWith(stored));
    changed |= copy.has_value();
  }
}

} // namespace fusec::tiling
