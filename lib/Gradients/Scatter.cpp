#include "Gradients/Scatter.h"

#include "Fuse/IndexedWrite.h"
#include "Gradients/Derivatives.h"

using namespace mlir;

namespace fusec::gradients {
namespace {

/// For the ops that a `Builder` has no method for. They go where its own do, and get their name.
struct Cursor {
  explicit Cursor(Builder &builder) : Cursor(builder.iota(builder.size(0), {}).getDefiningOp()) {}
  explicit Cursor(Operation *marker) : builder(marker->getNextNode()), location(marker->getLoc()) {
    marker->erase();
  }

  OpBuilder builder;
  Location location;
};

class Transposer {
public:
  Transposer(fuse::ScatterOp op, bool byTerms, Builder &builder)
      : op(op), byTerms(byTerms), builder(builder), cursor(builder) {}

  Value run(Value cotangent) {
    if (op.getMonoid() == "product")
      return builder.map("mul", {atOwn(cotangent), otherFactors()});
    if (findsExtrema(op)) {
      const Value tiedBase = builder.map("eq", {op.getBase(), op});
      const Value tiedTerms = builder.map("eq", {op.getTerms(), atTerms(op)});
      const Value share = builder.map("div", {cotangent, fold("sum", tiedBase, tiedTerms)});
      return builder.map("mul", {atOwn(share), byTerms ? tiedTerms : tiedBase});
    }
    if (op.getMonoid() == "last" && !byTerms)
      return fold("last", cotangent, numberLike(0, op.getTerms()));
    return atOwn(cotangent);
  }

private:
  Value numberLike(double value, Value model) {
    return builder.number(value, shapeOf(model).size());
  }

  /// For each term, the element of `value` at its place.
  Value atTerms(Value value) {
    const Window placed =
        Window{op, op.getPlacedShape(), Exprs(op.getIndex().getResults())}.onto(value).narrowed();
    const Value rows = builder.view(placed);
    if (placed.extents.front() == 1)
      return rows;
    Exprs shape = placed.extents, index = Window::whole(rows).simplified().index;
    shape.front() = op.countTerms();
    index.front() = builder.size(0);
    return fuse::GatherOp::create(cursor.builder, cursor.location,
                                  fuse::TensorType::get(shape, elementOf(rows)), rows, op.getKeys(),
                                  0, AffineMap::get(shape.size(), 0, index, op.getContext()));
  }

  Value atOwn(Value value) { return byTerms ? atTerms(value) : value; }

  /// A scatter by the same keys, of operands that may broadcast.
  Value fold(StringRef monoid, Value base, Value terms) {
    base = builder.broadcast(base, shapeOf(op));
    terms = builder.broadcast(terms, shapeOf(op.getTerms()));
    return fuse::ScatterOp::create(cursor.builder, cursor.location, base.getType(), monoid, terms,
                                   op.getKeys(), base, op.getPlaces(), op.getIndex(),
                                   op.getDistinct());
  }

  /// For each factor, the product of the others. It divides by no zero, and keeps a single zero
  /// among the others as a factor, for the second derivative.
  Value otherFactors() {
    auto equals = [&](Value x, double n) { return builder.map("eq", {x, numberLike(n, x)}); };
    auto isZero = [&](Value x) { return equals(x, 0); };
    auto safe = [&](Value x) { return builder.map("where", {isZero(x), numberLike(1, x), x}); };
    auto zero = [&](Value x) { return builder.map("where", {isZero(x), x, numberLike(0, x)}); };
    auto sumOfOthers = [&](function_ref<Value(Value)> part) {
      const Value base = part(op.getBase()), terms = part(op.getTerms());
      return builder.map("sub", {atOwn(fold("sum", base, terms)), byTerms ? terms : base});
    };
    const Value zeros = sumOfOthers(isZero);
    const Value single =
        builder.map("where", {equals(zeros, 1), sumOfOthers(zero), numberLike(0, zeros)});
    const Value scale = builder.map("where", {isZero(zeros), numberLike(1, zeros), single});
    const Value base = safe(op.getBase()), terms = safe(op.getTerms());
    return withoutFactor({builder, atOwn(fold("product", base, terms))},
                         {builder, byTerms ? terms : base}, {builder, scale},
                         {builder, isZero(atOwn(op))})
        .value;
  }

  fuse::ScatterOp op;
  bool byTerms;
  Builder &builder;
  Cursor cursor;
};

/// For each element, the one before it in the order of `op`, or with `step` -1 the one after it.
Value neighbourOf(fuse::ScanOp op, Value value, int64_t step, double fill, Builder &builder) {
  Window window = Window::whole(value);
  window.index[op.getAxis()] = window.index[op.getAxis()] - (op.getReversed() ? -step : step);
  window.fill = fill;
  return builder.view(window);
}

/// A scan along the axis of `op`, in its order or `against` it. `terms` may broadcast. A product of
/// weights alone may be far past the range of the results, so a linear scan is in float64.
Value scanLike(fuse::ScanOp op, StringRef monoid, Value terms, Value weights, bool against,
               Builder &builder) {
  terms = builder.broadcast(terms, shapeOf(op));
  Cursor cursor(builder);
  const Type element =
      monoid == "linear" ? cursor.builder.getF64Type() : cursor.builder.getF32Type();
  return fuse::ScanOp::create(cursor.builder, cursor.location,
                              fuse::TensorType::get(shapeOf(op), element), monoid, terms, weights,
                              op.getAxis(), op.getReversed() != against);
}

/// Nothing is divided, so all derivatives are exact at zeros and beside small factors.
Value transposeProducts(fuse::ScanOp op, Value cotangent, Builder &builder) {
  const Value x = op.getTerms();
  const Value isZero = builder.map("eq", {x, builder.number(0, shapeOf(op).size())});
  const Value zeros = scanLike(op, "sum", isZero, {}, false, builder);
  const Value later =
      scanLike(op, "linear", cotangent, neighbourOf(op, x, -1, 0, builder), true, builder);
  return runningProductSlope({builder, x}, {builder, neighbourOf(op, op, 1, 1, builder)},
                             {builder, neighbourOf(op, zeros, 1, 0, builder)}, {builder, later})
      .value;
}

} // namespace

Value transposeGather(fuse::GatherOp gather, Value cotangent, Builder &builder) {
  auto write = fuse::IndexedWrite::of(gather, "sum",
                                      builder.constant(0, shapeOf(gather.getSource())), cotangent);
  write.isBaseZero = true;
  Cursor cursor(builder);
  return write.build(cursor.builder, cursor.location);
}

bool findsExtrema(Operation *op) {
  auto scatter = dyn_cast<fuse::ScatterOp>(op);
  return scatter && llvm::is_contained({"max", "min"}, scatter.getMonoid());
}

Value transposeScatter(fuse::ScatterOp scatter, bool byTerms, Value cotangent, Builder &builder) {
  return Transposer(scatter, byTerms, builder).run(cotangent);
}

SmallVector<Value, 2> transposeScan(fuse::ScanOp op, Value cotangent, Builder &builder) {
  auto backward = [&](StringRef monoid, Value weights) {
    return scanLike(op, monoid, cotangent, weights, true, builder);
  };
  auto times = [&](Value a, Value b) { return builder.map("mul", {a, b}); };
  const Value terms = op.getTerms(), weights = op.getWeights();
  if (op.getMonoid() == "sum")
    return {backward("sum", {})};
  if (op.getMonoid() == "product")
    return {transposeProducts(op, cotangent, builder)};
  if (op.getMonoid() == "logsumexp") {
    // A weight of NaN alone would not reach the earlier elements.
    cotangent = builder.map("where", {builder.map("isnan", op.getResult()), op, cotangent});
    return {times(backward("decayed", builder.map("neg", op.getResult())),
                  builder.map("exp", builder.map("sub", {terms, op})))};
  }
  if (op.getMonoid() == "linear") {
    const Value share = backward("linear", neighbourOf(op, weights, -1, 0, builder));
    return {share, times(share, neighbourOf(op, op, 1, 0, builder))};
  }
  const Value share = backward("decayed", builder.map("neg", weights));
  return {share, builder.map("sub", {times(terms, share), times(cotangent, op)})};
}

} // namespace fusec::gradients
