#include "Grouping/Cats.h"

#include "Fuse/Berth.h"
#include "Fuse/Constants.h"
#include "Fuse/Groups.h"
#include "Fuse/ScatterOps.h"
#include "Loops/LoopGraph.h"
#include "Loops/Prune.h"
#include "Rewrites/Cat.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec {

using namespace fuse;
using rewrites::Cat;
using rewrites::Exprs;
using rewrites::Window;

/// A smaller tensor is copied in the time of a launch, and shorter runs are stored slowly.
static constexpr double kMinJoinedBytes = 2 << 20;
static constexpr int64_t kMinRunBytes = 64;
/// Choosing between fewer parts is cheap, and a kernel without a product does it while it waits.
static constexpr size_t kMinSlowParts = 4;
/// The share of a tensor that kernels must store anyway, since each other part gets a kernel.
static constexpr double kMinStoredShare = 0.33, kMinShareOfCheapCat = 0.9;

static GroupOp groupOf(Value inBody) {
  return cast<GroupOp>(inBody.getParentBlock()->getParentOp());
}

static Value viewOf(OpBuilder &builder, const Window &window, Type element) {
  auto program = groupOf(window.source)->getParentOfType<ProgramOp>();
  const AffineMap index =
      AffineMap::get(window.extents.size(), program.getSignature().getDims().size(), window.index,
                     window.context());
  return ViewOp::create(builder, window.source.getLoc(),
                        fuse::TensorType::get(window.extents, element), window.source, index,
                        window.fill ? builder.getF64FloatAttr(*window.fill) : FloatAttr());
}

/// If `part` shows each element of a tensor in memory once, the place in it of each of those.
static std::optional<Exprs> placesIn(const Window &part) {
  if (!isa<BlockArgument>(part.source) || part.fill)
    return std::nullopt;
  Exprs places(part.extents.size(), getAffineConstantExpr(0, part.context()));
  for (auto [axis, index, size] : llvm::enumerate(part.index, rewrites::shapeOf(part.source))) {
    auto variable = dyn_cast<AffineDimExpr>(index);
    if (size == 1)
      continue;
    if (!variable || part.extents[variable.getPosition()] != size ||
        places[variable.getPosition()] != 0)
      return std::nullopt;
    places[variable.getPosition()] = getAffineDimExpr(axis, part.context());
  }
  for (auto [place, extent] : llvm::zip_equal(places, part.extents))
    if (place == 0 && extent != 1)
      return std::nullopt;
  return places;
}

/// That tensor, or null.
static Value tensorOf(const Cat::Part &part) {
  const Value source = part.window.source;
  return placesIn(part.window)
             ? groupOf(source).getInputs()[cast<BlockArgument>(source).getArgNumber()]
             : Value();
}

/// Has a body read `window` where it read `old`, with one view in place of two wherever it can.
static void replaceByWindow(Value old, const Window &window) {
  OpBuilder builder(old.getContext());
  builder.setInsertionPointAfterValue(old);
  const Value view = viewOf(builder, window, typeOf(old).getElementType());
  old.replaceAllUsesWith(view);
  for (Operation *user : llvm::to_vector(view.getUsers()))
    if (auto outer = dyn_cast<ViewOp>(user))
      if (const std::optional<Window> both = Window::of(outer).throughView()) {
        builder.setInsertionPoint(outer);
        outer.replaceAllUsesWith(viewOf(builder, *both, outer.getType().getElementType()));
      }
}

namespace {

/// One tensor, whose parts are to be stored in place.
class Joined {
public:
  /// `others` are the program's other cats.
  Joined(MapOp whole, Cat parts, ArrayRef<MapOp> others, const DenseSet<Value> &constants)
      : type(whole.getType()), cat(std::move(parts)), host(groupOf(whole)),
        program(host->getParentOfType<ProgramOp>()),
        tensors(llvm::map_to_vector(cat.parts, tensorOf)), runs{{whole, 0, tensors.size()}} {
    for (Value tensor : tensors)
      writers.push_back(isMovable(tensor) && !constants.contains(tensor)
                            ? tensor.getDefiningOp<GroupOp>()
                            : nullptr);
    llvm::for_each(others, [&](MapOp other) { addRun(other); });
  }

  bool pays() {
    double stored = 0;
    for (auto [part, writer] : llvm::zip_equal(cat.parts, writers)) {
      const ArrayRef<AffineExpr> shape = part.window.extents;
      if (elementsOf(shape.drop_front(cat.axis)) * type.getElementBytes() < kMinRunBytes)
        return false;
      stored += writer ? static_cast<double>(elementsOf(shape)) : 0;
    }
    const double share = stored / static_cast<double>(elementsOf(type.getShape()));
    if (onlyCopies(runs.front()) || tensors.size() >= kMinSlowParts)
      return share >= kMinStoredShare;
    return share >= kMinShareOfCheapCat && !host.getOps<ContractOp>().empty();
  }

  void store(int64_t number) {
    for (auto [place, writer] : llvm::enumerate(writers))
      writer = writer ? writer : copy(place);
    SmallVector<Read> reads;
    for (auto [part, tensor, writer] : llvm::zip_equal(cat.parts, tensors, writers)) {
      if (writer.getResult(0) == tensor)
        move(writer, part, reads);
      Berth{number, cat.axis, part.offset}.giveTo(writer);
    }
    SmallVector<GroupOp> copiers;
    for (Run &run : runs) {
      reads.push_back({run.op, rewrites::variables(type.getRank(), type.getContext()),
                       cat.parts[run.first].offset});
      if (onlyCopies(run))
        copiers.push_back(groupOf(run.op));
    }
    SetVector<GroupOp> readers;
    for (Read &read : reads) {
      GroupOp reader = groupOf(read.old);
      reader.getInputsMutable().append(before(reader));
      read.places[cat.axis] = read.places[cat.axis] + read.offset;
      const Value whole = reader.getBody()->addArgument(type, read.old.getLoc());
      replaceByWindow(read.old, {whole, Exprs(rewrites::shapeOf(read.old)), read.places});
      readers.insert(reader);
    }
    llvm::for_each(readers, prune);
    for (GroupOp copier : copiers)
      copier.getResult(0).replaceAllUsesWith(before(copier));
    llvm::for_each(copiers, std::mem_fn(&GroupOp::erase));
  }

private:
  /// A cat of the `count` parts from `first` on.
  struct Run {
    MapOp op;
    size_t first, count;
  };

  /// A value in some body, whose elements will lie at `places`, moved by `offset` along the axis.
  struct Read {
    Value old;
    Exprs places;
    int64_t offset;
  };

  int64_t elementsOf(ArrayRef<AffineExpr> shape) {
    return program.getUsual(fuse::TensorType::get(shape, type.getElementType()).getNumElements());
  }

  bool isMovable(Value tensor) const {
    auto writer = tensor ? tensor.getDefiningOp<GroupOp>() : nullptr;
    if (!writer || writer.getNumResults() != 1 || Berth::of(writer) ||
        llvm::count(tensors, tensor) != 1 || !llvm::all_of(tensor.getUsers(), readsAnyLayout))
      return false;
    const Value yielded = writer.getBody()->getTerminator()->getOperand(0);
    const LoopGraph graph(writer);
    // A split axis may count past its end, where the next part lies.
    return typeOf(yielded).getElementType() == type.getElementType() && !runsInStages(writer) &&
           llvm::all_of(graph.stores.front().access, [&](const Bound &bound) {
             return isWithin(bound.index, bound.size, graph.extents());
           });
  }

  void addRun(MapOp op) {
    const Cat other = *Cat::of(op);
    const size_t first = llvm::find(tensors, tensorOf(other.parts.front())) - tensors.begin();
    if (other.axis != cat.axis || op.getType().getElementType() != type.getElementType() ||
        first + other.parts.size() > tensors.size())
      return;
    for (auto [part, own, tensor] : llvm::zip(other.parts, llvm::drop_begin(cat.parts, first),
                                              llvm::drop_begin(tensors, first)))
      if (!tensor || tensorOf(part) != tensor || part.window.extents != own.window.extents ||
          part.window.index != own.window.index)
        return;
    runs.push_back({op, first, other.parts.size()});
  }

  /// Whether the run's group does nothing but store the whole tensor, which it then need not do.
  /// An update or a scatter's base would be written over a tensor that others still read.
  bool onlyCopies(Run run) {
    GroupOp group = groupOf(run.op);
    const size_t results = program.getSignature().getResults().size();
    return run.count == tensors.size() &&
           llvm::count_if(runs, [&](const Run &other) { return other.count == run.count; }) == 1 &&
           group.getNumResults() == 1 && group.getResult(0).getType() == type &&
           group.getBody()->getTerminator()->getOperand(0) == run.op.getResult() &&
           !Berth::of(group) && llvm::all_of(group->getUses(), [&](OpOperand &use) {
             auto fixed = dyn_cast<FixedGroupOp>(use.getOwner());
             return isa<YieldOp>(use.getOwner()) ? use.getOperandNumber() < results
                                                 : !fixed || fixed.getBase() != &use;
           });
  }

  /// Has `writer` yield the part, and notes what read its result.
  void move(GroupOp writer, const Cat::Part &part, SmallVector<Read> &reads) const {
    for (OpOperand &use : writer->getUses())
      reads.push_back({cast<GroupOp>(use.getOwner()).getBody()->getArgument(use.getOperandNumber()),
                       *placesIn(part.window), part.offset});
    Operation *yield = writer.getBody()->getTerminator();
    OpBuilder builder(yield);
    Window window = part.window;
    window.source = yield->getOperand(0);
    yield->setOperand(0, viewOf(builder, window, type.getElementType()));
    writer.getResult(0).setType(type);
  }

  /// A group that makes a part for the first run that has it.
  GroupOp copy(size_t place) {
    GroupOp first = host;
    for (Run &run : runs)
      if (place - run.first < run.count && groupOf(run.op)->isBeforeInBlock(first))
        first = groupOf(run.op);
    OpBuilder builder(first);
    auto own = GroupOp::create(builder, host.getLoc(), type,
                               (host.getName() + "_part" + Twine(place)).str(), host.getInputs(),
                               ScheduleAttr(), StringAttr());
    IRMapping copies;
    host.getRegion().cloneInto(&own.getRegion(), copies);
    Window window = cat.parts[place].window;
    window.source = copies.lookup(window.source);
    Operation *yield = own.getBody()->getTerminator();
    builder.setInsertionPoint(yield);
    yield->setOperands(viewOf(builder, window, type.getElementType()));
    prune(own);
    return own;
  }

  /// The tensor as `reader` finds it.
  Value before(Operation *reader) const {
    GroupOp last;
    for (GroupOp writer : writers)
      if (writer->isBeforeInBlock(reader) && (!last || last->isBeforeInBlock(writer)))
        last = writer;
    return last.getResult(0);
  }

  fuse::TensorType type;
  Cat cat;
  GroupOp host;
  ProgramOp program;
  /// For each part, the tensor that it is, if any, and the group that stores it in place.
  SmallVector<Value> tensors;
  SmallVector<GroupOp> writers;
  /// The first is the whole.
  SmallVector<Run> runs;
};

} // namespace

/// The largest first.
static SmallVector<MapOp> findCats(ProgramOp program) {
  SmallVector<MapOp> cats;
  for (GroupOp group : llvm::make_filter_range(program.getOps<GroupOp>(), readsAnyLayout))
    llvm::copy_if(group.getOps<MapOp>(), std::back_inserter(cats),
                  [](MapOp op) { return Cat::of(op).has_value(); });
  std::ranges::stable_sort(cats, std::greater(), [](MapOp op) { return usualBytesOf(op); });
  return cats;
}

void storeCatsInPlace(ProgramOp program, function_ref<bool()> mayJoin) {
  int64_t joined = 0;
  // Each step removes cats and moves others, so the next looks for them afresh.
  for (bool changed = true; std::exchange(changed, false);) {
    const SmallVector<MapOp> cats = findCats(program);
    const DenseSet<Value> constants = findConstants(program);
    for (auto [place, whole] : llvm::enumerate(cats)) {
      if (usualBytesOf(MapOp(whole)) < kMinJoinedBytes)
        break;
      Joined tensor(whole, *Cat::of(whole), ArrayRef(cats).drop_front(place + 1), constants);
      if (tensor.pays() && mayJoin()) {
        tensor.store(joined++);
        changed = true;
        break;
      }
    }
  }
}

} // namespace fusec
