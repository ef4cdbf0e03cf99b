#include "Loops/Variables.h"

using namespace mlir;

namespace fusec {

using fuse::Digit;
using fuse::Level;

/// For each level, what the first digits of one axis are called there.
static constexpr StringLiteral kSuffixes[][3] = {{"_i", "_j", "_k"},
                                                 {"_depth", "_word", "_half"},
                                                 {"_lane", "_lanes", "_lanes2"},
                                                 {"_warp", "_group", "_team"},
                                                 {"_rank", "_rank2", "_rank3"},
                                                 {"_pass", "_lap", "_lap2"},
                                                 {"_step", "_run", "_stretch"},
                                                 {"_block", "_band", "_sheet"}};

Variables::Variables(const LoopGraph &graph, const fuse::Schedule &schedule)
    : graph(graph), schedule(schedule) {
  scheduled.assign(graph.axes.size(), constant(0));
  for (const Digit &digit : schedule.digits) {
    const Axis &axis = graph.axes[digit.axis];
    bool alone = llvm::count_if(schedule.digits,
                                [&](const Digit &other) { return other.axis == digit.axis; }) == 1;
    const ArrayRef<StringLiteral> suffixes = kSuffixes[static_cast<size_t>(digit.level)];
    std::string name = axis.name + (alone ? "" : suffixes.front().str());
    for (size_t next = 1; llvm::is_contained(names, name); ++next)
      name =
          axis.name + (next < suffixes.size() ? suffixes[next].str()
                                              : suffixes.front().str() + std::to_string(next + 1));
    AffineExpr size = digit.size == Digit::kRest ? fuse::simplify(axis.extent.ceilDiv(digit.weight))
                                                 : constant(digit.size);
    unsigned variable = add(name, size, digit.level);
    scheduled[digit.axis] = simplify(scheduled[digit.axis] + (*this)[variable] * digit.weight);
  }
}

unsigned Variables::add(const Twine &name, AffineExpr extent, Level level) {
  extents.push_back(extent);
  names.push_back(name.str());
  levels.push_back(level);
  return extents.size() - 1;
}

AffineExpr Variables::count(ArrayRef<unsigned> digits) const {
  AffineExpr number = constant(0);
  for (unsigned digit : llvm::reverse(digits))
    number = number * extents[digit] + (*this)[digit];
  return simplify(number);
}

AffineExpr Variables::total(ArrayRef<unsigned> digits) const {
  AffineExpr product = constant(1);
  for (unsigned digit : digits)
    product = product * extents[digit];
  return simplify(product);
}

int64_t Variables::fixedTotal(ArrayRef<unsigned> digits) const {
  return llvm::product_of(llvm::map_range(digits, [&](unsigned digit) { return sizeOf(digit); }));
}

Substitution Variables::spell(ArrayRef<unsigned> digits, AffineExpr number) const {
  Substitution values;
  for (unsigned digit : digits) {
    values[(*this)[digit]] = simplify(digit == digits.back() ? number : number % extents[digit]);
    number = number.floorDiv(extents[digit]);
  }
  return values;
}

SmallVector<Bound> Variables::firstCopy(const IndexSet &used) const {
  SmallVector<Bound> bounds;
  for (Level level : {Level::Lane, Level::Warp, Level::Rank})
    for (unsigned digit : schedule.at(level))
      if (!used.test(digit))
        bounds.push_back({(*this)[digit], constant(1)});
  return bounds;
}

IndexSet Variables::digitsOf(const IndexSet &axes) const {
  IndexSet digits;
  for (unsigned axis : axes)
    digits |= setOf(scheduled[axis]);
  return digits;
}

SmallVector<unsigned> Variables::partialDigits() const {
  return llvm::filter_to_vector(schedule.at(Level::Grid), [&](unsigned digit) {
    return !graph.storeAxes.test(schedule.digits[digit].axis);
  });
}

SmallVector<unsigned> Variables::carriedLoops() const {
  if (!graph.summary() || schedule.loop != fuse::MainLoop::Direct)
    return {};
  SmallVector<unsigned> loops = select(digitsOf(graph.storeAxes), {Level::Pass, Level::Serial});
  const auto last = llvm::find_if(llvm::reverse(loops), [&](unsigned loop) {
    const Digit &digit = schedule.digits[loop];
    return digit.size == Digit::kRest || !llvm::is_contained(graph.summary()->folded, digit.axis);
  });
  loops.erase(loops.begin(), last.base());
  return loops;
}

Access Variables::summaryTile() const {
  const IndexSet carried = setOf(carriedLoops());
  Access tile;
  for (unsigned axis : graph.summary()->folded) {
    int64_t size = 1;
    for (auto [number, digit] : llvm::enumerate(schedule.digits))
      if (digit.axis == axis && (digit.level <= Level::Warp || carried.test(number)))
        size *= digit.size;
    tile.push_back({simplify(scheduled[axis].floorDiv(size)),
                    fuse::simplify(graph.axes[axis].extent.ceilDiv(size))});
  }
  return tile;
}

std::string Variables::stemOf(unsigned variable) const {
  StringRef name = names[variable], stem;
  for (const Axis &axis : graph.axes)
    if (name.starts_with(axis.name) && axis.name.size() > stem.size())
      stem = axis.name;
  return (stem.empty() ? name : stem).str();
}

SmallVector<unsigned> Variables::select(const IndexSet &set, ArrayRef<Level> wanted) const {
  SmallVector<unsigned> selected;
  for (unsigned variable : set)
    if (llvm::is_contained(wanted, levels[variable]))
      selected.push_back(variable);
  llvm::sort(selected, [&](unsigned a, unsigned b) {
    return std::pair(levels[a], a) > std::pair(levels[b], b);
  });
  return selected;
}

SmallVector<unsigned> Variables::withinBlock(const IndexSet &set) const {
  return select(set, {Level::Register, Level::Lane, Level::Warp});
}

SmallVector<Bound> Variables::place(ArrayRef<Bound> bounds, const Placement &placement) const {
  return llvm::map_to_vector(
      bounds, [&](const Bound &bound) { return Bound{place(bound.index, placement), bound.size}; });
}

SmallVector<Bound> Variables::holes(const IndexSet &axes, const Placement &placement) const {
  SmallVector<Bound> bounds;
  for (unsigned axis : axes) {
    Bound bound{simplify(placement[axis]), graph.axes[axis].extent};
    if (!fuse::isWithin(bound.index, bound.size, extents))
      bounds.push_back(bound);
  }
  return bounds;
}

SmallVector<AffineExpr> Variables::indicesOf(const Node &node, const Placement &placement,
                                             const Node *given) const {
  SetVector<AffineExpr> indices;
  auto collect = [&](const Node &below) {
    if (&below == given)
      return;
    if (below.folds())
      for (unsigned axis : below.axes)
        indices.insert(getAffineDimExpr(axis, graph.context()));
    else
      indices.insert_range(llvm::map_range(below.bounds, std::mem_fn(&Bound::index)));
  };
  LoopGraph::walk(node, collect,
                  [&](const Node &below) { return &below == given || below.folds(); });
  return llvm::map_to_vector(indices, [&](AffineExpr index) { return place(index, placement); });
}

Placement substitute(const Placement &placement, const Substitution &substitution) {
  return llvm::map_to_vector(placement,
                             [&](AffineExpr expr) { return expr.replace(substitution); });
}

} // namespace fusec
