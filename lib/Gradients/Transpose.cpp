#include "Gradients/Transpose.h"

#include "Gradients/Preimage.h"

#include <numeric>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {
namespace {

/// An axis of at most this length is taken for a filter's.
constexpr int64_t kMaxTaps = 32;

Axes axesFrom(size_t first, size_t end) { return llvm::to_vector(llvm::seq<unsigned>(first, end)); }

/// `value` without its last axes, which have size 1.
Value keepFirstAxes(Value value, size_t count, Builder &builder) {
  Window window = Window::whole(value).simplified();
  window.extents.truncate(count);
  return builder.view(window);
}

/// The view's variables that may leave their `ranges`.
Axes findLeaving(const Preimage &preimage, const Exprs &ranges) {
  Axes leaving;
  for (auto [variable, value, range] : llvm::enumerate(preimage.values, ranges))
    if (!preimage.inside[variable] && !isWithin(value, range, preimage.extents))
      leaving.push_back(variable);
  return leaving;
}

/// `value` at its full size on the axes in `guarded`, since a fill has to show beyond their ends.
Value spanning(Value value, const Axes &guarded, const Exprs &ranges, Builder &builder) {
  Exprs shape(shapeOf(value));
  for (unsigned axis : guarded)
    shape[axis] = ranges[axis];
  return builder.broadcast(value, shape);
}

/// `value` as a window: onto its source if it is a view, past any views that only change a type.
Window windowOf(Value value) {
  for (ViewOp view; (view = seeThrough<ViewOp>(value)); value = view.getSource())
    if (const Window window = Window::of(view); !window.isWhole())
      return window;
  return Window::whole(value).simplified();
}

int countDivisions(ArrayRef<AffineExpr> exprs) {
  int count = 0;
  for (AffineExpr expr : exprs)
    expr.walk([&](AffineExpr part) {
      count += !part.isSymbolicOrConstant() && (part.getKind() == AffineExprKind::FloorDiv ||
                                                part.getKind() == AffineExprKind::Mod);
    });
  return count;
}

/// Whether the first `count` variables move `expr` only through remainders.
bool dependsOnPhases(AffineExpr expr, size_t count) {
  return llvm::all_of(LinearForm::of(expr).terms, [&](const LinearForm::Term &term) {
    return term.atom.getKind() == AffineExprKind::Mod ||
           !rewrites::usesAny(term.atom, axesFrom(0, count));
  });
}

/// Where `window` reaches only every n-th element of an axis, makes it a window onto just those.
/// Returns the window that picks them.
Window skipUnread(Window &window) {
  Window picked = Window::whole(window.source);
  for (auto [coordinate, pick, size] :
       llvm::zip_equal(window.index, picked.index, picked.extents)) {
    const LinearForm form = LinearForm::of(coordinate);
    int64_t step = 0;
    for (auto [atom, weight] : form.terms)
      step = std::gcd(step, weight);
    if (step < 2 || coordinate.isSymbolicOrConstant())
      continue;
    const int64_t first = llvm::mod(form.constant, step);
    coordinate = simplify((coordinate - first).floorDiv(step), window.extents);
    pick = pick * step + first;
    size = simplify((size - first).ceilDiv(step));
  }
  return picked;
}

class ContractionTransposer {
public:
  ContractionTransposer(ContractOp op, unsigned operand, Value cotangent, Builder &builder)
      : op(op), operand(operand), other(op.getOperand(1 - operand)), cotangent(cotangent),
        builder(builder), ranges(op.getTermShape()) {}

  Share run() {
    Window target = windowOf(op.getOperand(operand)).simplified();
    target.extents = ranges;
    const Window picked = skipUnread(target);
    kept = picked.extents.size();
    Terms terms = termsOf(preimageOf(target, picked.extents, builder.program()));
    while (improve(terms)) {
    }
    Value result = keepFirstAxes(build(terms), kept, builder);
    if (!picked.isWhole())
      result = transposeWindow(picked, shapeOf(picked.source), result, builder);
    return {target.source, result};
  }

private:
  struct Terms {
    Preimage preimage;
    /// The cotangent and the other operand.
    Window factors[2];
    /// The terms that exist have each of `margins` not negative, and each of `zeros` zero.
    Exprs margins, zeros;

    int divisions() const {
      return countDivisions(factors[0].index) + countDivisions(factors[1].index) +
             countDivisions(margins) + countDivisions(zeros);
    }
    size_t paddings() const {
      return factors[0].guardedAxes().size() + factors[1].guardedAxes().size();
    }
  };

  /// `value` at the new variables, and zero where one of `guarded` leaves its range.
  Window read(Value value, const Preimage &preimage, const Axes &guarded, bool mayLeave) {
    value = spanning(value, guarded, ranges, builder);
    Exprs index = preimage.values;
    for (auto [axis, coordinate] : llvm::enumerate(index))
      if (typeOf(value).isUnit(axis) && !llvm::is_contained(guarded, axis))
        coordinate = builder.size(0);
    Window inner = windowOf(value);
    if (inner.fill.value_or(0) != 0)
      inner = Window::whole(value);
    // The bounds of the other variables are kept elsewhere, so only the source's own remain.
    Exprs bounded = index, extents = preimage.extents;
    for (auto [axis, coordinate] : llvm::enumerate(bounded))
      if (!llvm::is_contained(guarded, axis)) {
        coordinate = getAffineDimExpr(extents.size(), op.getContext());
        extents.push_back(inner.extents[axis]);
      }
    if (!guarded.empty() && !inner.isWhole() && !inner.reindexed(extents, bounded, 0.0))
      inner = Window::whole(value);
    Window result{inner.source, preimage.extents, {}, mayLeave ? std::optional(0.0) : inner.fill};
    for (AffineExpr coordinate : inner.index)
      result.index.push_back(simplifyNested(coordinate.replaceDims(index), preimage.extents));
    return result.simplified();
  }

  /// A tap that does not exist is no term at all, since zero times an infinite activation would be
  /// NaN. A position outside an image reads a zero, as padding does.
  Terms termsOf(const Preimage &preimage) {
    Terms terms{preimage};
    auto atLeastZero = [&](AffineExpr margin) {
      margin = simplifyNested(margin, preimage.extents);
      if (!isBelow(-margin, builder.size(1), preimage.extents))
        terms.margins.push_back(margin);
    };
    auto isZero = [&](AffineExpr expr) {
      if (expr = simplifyNested(expr, preimage.extents); expr != 0)
        terms.zeros.push_back(expr);
    };
    auto demand = [&](Condition condition) {
      if (condition.size == 1)
        return isZero(condition.index);
      atLeastZero(condition.index);
      atLeastZero(condition.size - 1 - condition.index);
    };
    llvm::for_each(preimage.conditions, demand);
    if (std::optional<IntegerSet> live = op.getLive())
      for (auto [constraint, isEquality] : llvm::zip(live->getConstraints(), live->getEqFlags())) {
        const AffineExpr moved = constraint.replaceDims(preimage.values);
        isEquality ? isZero(moved) : atLeastZero(moved);
      }

    Axes guarded[2];
    const Axes leaving = findLeaving(preimage, ranges);
    for (unsigned variable : leaving) {
      const bool summed = llvm::is_contained(op.getAxes(), variable);
      const bool isTap = asConstant(ranges[variable]).value_or(INT64_MAX) <= kMaxTaps;
      if (dependsOnPhases(preimage.values[variable], kept) ||
          (summed && (isTap || typeOf(other).isUnit(variable))))
        demand({preimage.values[variable], ranges[variable]});
      else
        guarded[summed].push_back(variable);
    }
    terms.factors[0] = read(cotangent, preimage, guarded[0], !leaving.empty());
    terms.factors[1] = read(other, preimage, guarded[1], !leaving.empty());
    return terms;
  }

  /// Counts the same terms in another way, if one is simpler. Returns whether it did. These steps
  /// turn the phases of a transposed convolution back into the taps of a plain one.
  bool improve(Terms &terms) {
    for (unsigned variable : axesFrom(kept, terms.preimage.extents.size())) {
      if (terms.preimage.extents[variable] == 1)
        continue;
      if (tighten(terms, variable))
        return true;
      for (const Window &factor : terms.factors)
        for (auto [coordinate, size] : llvm::zip_equal(factor.index, shapeOf(factor.source)))
          if (joinDigits(terms, variable, coordinate) || shift(terms, variable, coordinate, size))
            return true;
    }
    return false;
  }

  /// Ends a variable's range where its terms end.
  bool tighten(Terms &terms, unsigned variable) {
    Preimage preimage = terms.preimage;
    const Exprs index = rewrites::variables(preimage.extents.size(), op.getContext());
    const int64_t extent = asConstant(preimage.extents[variable]).value_or(0);
    int64_t count = llvm::is_contained(terms.zeros, index[variable]) ? 1 : extent;
    for (AffineExpr margin : terms.margins)
      if (std::optional<int64_t> last =
              asConstant(simplify(margin + index[variable], preimage.extents)))
        count = std::min(count, std::max<int64_t>(*last, 0) + 1);
    if (count >= extent)
      return false;
    preimage.extents[variable] = builder.size(count);
    preimage.substitute(index, Exprs(preimage.extents));
    terms = termsOf(preimage);
    return true;
  }

  /// Makes one variable of `low` and the digit above it in `coordinate`, if that one ends early.
  bool joinDigits(Terms &terms, unsigned low, AffineExpr coordinate) {
    const Exprs extents = terms.preimage.extents;
    const Exprs variables = rewrites::variables(extents.size(), op.getContext());
    const LinearForm form = LinearForm::of(coordinate);
    const int64_t base = asConstant(extents[low]).value_or(0);
    const int64_t weight = base * form.weightOf(variables[low]);
    for (unsigned high : axesFrom(kept, extents.size())) {
      if (weight == 0 || form.weightOf(variables[high]) != weight)
        continue;
      Exprs index = variables, joined = extents;
      index[low] = variables[high] % base;
      index[high] = variables[high].floorDiv(base);
      joined[high] = simplify(extents[high] * base);
      joined[low] = builder.size(1);
      Preimage preimage = terms.preimage;
      preimage.substitute(index, joined);
      if (Terms tried = termsOf(preimage);
          tried.divisions() <= terms.divisions() && tighten(tried, high)) {
        terms = std::move(tried);
        return true;
      }
    }
    return false;
  }

  /// Counts through a factor's `coordinate` in place of `variable`. Outside `size` it reads zeros.
  bool shift(Terms &terms, unsigned variable, AffineExpr coordinate, AffineExpr size) {
    Exprs extents = terms.preimage.extents;
    Exprs index = rewrites::variables(extents.size(), op.getContext());
    const AffineExpr rest = simplify(coordinate - index[variable], extents);
    // Only an original variable has its range checked again.
    const auto *original = llvm::find(terms.preimage.values, index[variable]);
    ProgramOp program = builder.program();
    if (original == terms.preimage.values.end() || rest == 0 || rest.isFunctionOfDim(variable) ||
        ranges[original - terms.preimage.values.begin()] != extents[variable] ||
        program.getUsual(size) > 2 * program.getUsual(extents[variable]))
      return false;
    index[variable] = index[variable] - rest;
    extents[variable] = size;
    Preimage preimage = terms.preimage;
    preimage.substitute(index, extents);
    Terms tried = termsOf(preimage);
    // The weights' gradient of a transposed convolution so sums over its smaller image.
    if (std::pair(tried.divisions(), tried.paddings()) >=
        std::pair(terms.divisions(), terms.paddings()))
      return false;
    terms = std::move(tried);
    return true;
  }

  Value build(Terms terms) {
    Exprs extents = terms.preimage.extents;
    if (extents.size() == kept)
      extents.push_back(builder.size(1));
    for (Window &factor : terms.factors) {
      factor.extents = extents;
      factor = factor.narrowed();
    }
    auto &[first, second] = terms.factors;
    for (auto [size, otherSize, extent] : llvm::zip_equal(first.extents, second.extents, extents))
      if (otherSize == 1)
        size = extent;

    // The operands' types say how much a product may round, and eager gives the cotangent theirs.
    Type element = elementOf(other);
    if (isNarrow(element) && isNarrow(elementOf(op.getOperand(operand))))
      first.source = builder.convert(first.source, element);
    else
      element = Float32Type::get(op.getContext());
    Value operands[] = {builder.view(first, element), builder.view(second, element)};

    IntegerSet live;
    SmallVector<bool> equalities(terms.margins.size(), false);
    equalities.append(terms.zeros.size(), true);
    terms.margins.append(terms.zeros);
    if (!equalities.empty())
      live = IntegerSet::get(extents.size(), builder.program().getSignature().getDims().size(),
                             terms.margins, equalities);
    return builder.contract(operands[operand], operands[1 - operand],
                            axesFrom(kept, extents.size()), live);
  }

  ContractOp op;
  unsigned operand;
  Value other, cotangent;
  Builder &builder;
  /// Of the forward product's variables.
  const Exprs ranges;
  /// How many of the new variables are the gradient's axes.
  size_t kept = 0;
};

/// Reads tensors over a view's variables at the elements that show each element of its source.
class WindowTransposer {
public:
  WindowTransposer(const Window &window, ArrayRef<AffineExpr> shape, Builder &builder)
      : preimage(preimageOf(window, shape, builder.program())),
        leaving(findLeaving(preimage, window.extents)), shape(shape), builder(builder) {}

  /// `fill` shows where a variable of `tensor` leaves its range.
  Value read(Value tensor, double fill, const Axes &guarded = {}) {
    Window window{tensor, preimage.extents, preimage.values};
    for (auto [axis, coordinate] : llvm::enumerate(window.index))
      if (typeOf(tensor).isUnit(axis) && !llvm::is_contained(guarded, axis))
        coordinate = builder.size(0);
    if (!leaving.empty())
      window.fill = fill;
    return builder.view(window.simplified().narrowed());
  }

  Value sum(Value terms) {
    for (auto [index, size] : preimage.conditions) {
      const Window mask{builder.constant(1, size), preimage.extents, {index}, 0.0};
      terms = builder.map("where", {builder.view(mask.narrowed()), terms,
                                    builder.number(0, preimage.extents.size())});
    }
    Exprs summed(shape);
    summed.resize(preimage.extents.size(), builder.size(1));
    return keepFirstAxes(builder.sumTo(terms, preimage.extents, summed), shape.size(), builder);
  }

  const Preimage preimage;
  const Axes leaving;

private:
  ArrayRef<AffineExpr> shape;
  Builder &builder;
};

bool onlyBroadcasts(const Window &window, ArrayRef<AffineExpr> shape) {
  if (window.extents.size() != shape.size())
    return false;
  return llvm::all_of(llvm::enumerate(window.index, shape), [&](auto one) {
    const auto [axis, index, size] = one;
    return size == 1
               ? index == 0
               : index == getAffineDimExpr(axis, window.context()) && window.extents[axis] == size;
  });
}

bool isEmpty(ArrayRef<AffineExpr> shape) {
  return llvm::any_of(shape, [](AffineExpr size) { return size == 0; });
}

} // namespace

Value transposeWindow(const Window &window, ArrayRef<AffineExpr> shape, Value cotangent,
                      Builder &builder) {
  if (isEmpty(window.extents) || isEmpty(shape))
    return builder.number(0, shape.size());
  // A sum that keeps its axes in place can share a pass with what it is broadcast back to.
  if (onlyBroadcasts(window, shape))
    return builder.sumTo(cotangent, window.extents, shape);
  WindowTransposer transposer(window, shape, builder);
  cotangent = spanning(cotangent, transposer.leaving, window.extents, builder);
  return transposer.sum(transposer.read(cotangent, 0, transposer.leaving));
}

Value transposeChoice(const Window &window, Value position, Value chosen, Value value,
                      Builder &builder) {
  const ArrayRef<AffineExpr> shape = shapeOf(window.source);
  if (isEmpty(window.extents) || isEmpty(shape))
    return builder.number(0, shape.size());
  WindowTransposer transposer(window, shape, builder);
  // The two fills equal no position, and not each other.
  const Value taken =
      builder.map("eq", {transposer.read(position, -1), transposer.read(chosen, -2)},
                  IntegerType::get(window.context(), 1));
  return transposer.sum(builder.map(
      "where", {taken, transposer.read(value, 0), builder.number(0, shapeOf(taken).size())}));
}

Share transposeContraction(ContractOp op, unsigned operand, Value cotangent, Builder &builder) {
  if (isEmpty(op.getTermShape()))
    return {op.getOperand(operand), builder.number(0, op.getType().getRank())};
  return ContractionTransposer(op, operand, cotangent, builder).run();
}

} // namespace fusec::gradients
