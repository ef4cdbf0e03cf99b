#include "Frontend/Graph.h"

#include "Frontend/Limits.h"
#include "Fuse/Elements.h"
#include "Fuse/GradientOps.h"
#include "Fuse/IndexedWrite.h"
#include "Scalar/Integers.h"

using namespace mlir;

namespace fusec::frontend {
namespace {

SmallVector<int64_t> axesAboveOne(ArrayRef<Size> shape) {
  SmallVector<int64_t> axes;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (size != 1)
      axes.push_back(static_cast<int64_t>(axis));
  return axes;
}

} // namespace

Graph::Graph(Block &block, MLIRContext &context)
    : position(UnknownLoc::get(&context)), block(block), builder(&context) {
  builder.setInsertionPointToEnd(&block);
}

Type Graph::storageOf(DType dtype) { return fuse::toType(elementOf(dtype), context()); }

Size Graph::sizeOf(const Object &object) const {
  return object.isInteger() ? size(object.integer()) : object.get<Size>();
}

Shape Graph::shapeOf(const Object &sizes) const {
  return llvm::map_to_vector<6>(sizes.items(), [&](const Object &item) { return sizeOf(item); });
}

Shape Graph::indices(int64_t rank) const {
  return llvm::map_to_vector<6>(llvm::seq(rank), [&](int64_t axis) { return index(axis); });
}

Size Graph::product(ArrayRef<Size> sizes) {
  Size total = size(1);
  for (Size factor : sizes)
    total = total * factor;
  total = fuse::simplify(total);
  budget.spendOn(total);
  return total;
}

std::optional<Size> Graph::findDim(StringRef name) const {
  for (auto [position, dim] : llvm::enumerate(dims))
    if (dim.name == name)
      return getAffineSymbolExpr(position, context());
  return std::nullopt;
}

Size Graph::addDim(StringRef name, int64_t usual) {
  dims.push_back({name, usual});
  budget.countDim(usual);
  return getAffineSymbolExpr(dims.size() - 1, context());
}

bool Graph::isLeading(const Tensor &tensor) const {
  return tensor.dotted && tensor.rank() > 0 && findDim("...") == tensor.shape()[0];
}

Location Graph::location() {
  budget.countOp();
  return NameLoc::get(builder.getStringAttr(label), position);
}

Value Graph::write(const fuse::IndexedWrite &write) {
  // It takes up to this many ops, of which `location` counts one.
  for (size_t ops = 1; ops < 4 * (write.picks.size() + 1); ++ops)
    budget.countOp();
  return write.build(builder, location());
}

fuse::TensorType Graph::typeFor(ArrayRef<Size> shape, Type element) {
  Shape simple = llvm::map_to_vector<6>(shape, [](Size size) { return fuse::simplify(size); });
  budget.checkShape(simple);
  return fuse::TensorType::get(simple, element ? element : builder.getF32Type());
}

fuse::TensorType Graph::typeFor(ArrayRef<Size> shape, DType dtype) {
  return typeFor(shape, isIntegral(dtype) ? storageOf(dtype) : Type());
}

AffineMap Graph::mapOver(ArrayRef<Size> shape, ArrayRef<Size> index) {
  Shape simple;
  unsigned symbols = 0;
  for (Size expr : index) {
    simple.push_back(fuse::simplify(expr, shape));
    simple.back().walk([&](Size part) {
      if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
        symbols = std::max(symbols, symbol.getPosition() + 1);
    });
  }
  return AffineMap::get(shape.size(), symbols, simple, context());
}

Tensor Graph::constant(double value, ArrayRef<Size> shape, DType dtype) {
  return {create<fuse::ConstantOp>(typeFor(shape, dtype), APFloat(value)), dtype};
}

Tensor Graph::iota(Size expr, ArrayRef<Size> shape, DType dtype) {
  fuse::TensorType type = typeFor(shape, dtype);
  return {create<fuse::IotaOp>(type, mapOver(type.getShape(), expr)), dtype};
}

Tensor Graph::random(ArrayRef<Size> shape) {
  Size counter = fuse::linearize(indices(std::ssize(shape)), shape, context());
  return {create<fuse::RandomOp>(typeFor(shape), mapOver(shape, counter), streams++), DType::Weak};
}

Tensor Graph::lift(const Object &value, int64_t rank) {
  Shape shape(rank, size(1));
  if (value.isNumber())
    return constant(value.number(), shape);
  if (value.is<Size>())
    return iota(value.get<Size>(), shape);
  const Tensor &tensor = value.tensor();
  llvm::copy(tensor.shape(), shape.end() - tensor.rank());
  return broadcast(tensor, shape);
}

Tensor Graph::lift(const Object &value, int64_t rank, DType dtype) {
  if (value.is<Tensor>())
    return lift(convert(value.tensor(), dtype), rank);
  if (!isIntegral(dtype))
    return convert(lift(value, rank), dtype);
  const Shape shape(rank, size(1));
  if (value.is<Size>())
    return convert(iota(value.get<Size>(), shape, DType::I64), dtype);
  const ElementType element = elementOf(dtype);
  const int64_t whole =
      element == ElementType::Bool
          ? value.number() != 0
          : wrapTo(element, value.isInteger()
                                ? value.integer()
                                : saturateTo(infoOf(element).inRegisters, value.number()));
  if (fitsDouble(whole))
    return constant(static_cast<double>(whole), shape, dtype);
  // A double has 11 bits too few.
  const int64_t low = whole & 0x7ff;
  return map("bitwise_or", {lift(whole - low, rank, dtype), low}, dtype);
}

Tensor Graph::convert(const Tensor &source, DType dtype) {
  Tensor result = source;
  result.dtype = dtype;
  if (isIntegral(dtype) ? elementOf(source.dtype) == elementOf(dtype) : !isIntegral(source.dtype))
    return result;
  result.value = dtype == DType::Bool
                     ? map("ne", {source, 0}, dtype).value
                     : create<fuse::MapOp>(typeFor(source.shape(), dtype), "cast", source.value);
  return result;
}

Tensor Graph::map(StringRef function, ArrayRef<Object> operands, DType dtype) {
  int64_t rank = 0;
  for (const Object &operand : operands)
    if (operand.is<Tensor>())
      rank = std::max(rank, operand.tensor().rank());
  const Gives gives = findScalarFunction(function)->gives;
  DType computed = gives == Gives::Same ? dtype : promote(operands);
  if (isIntegral(computed) && !findIntegerFunction(function))
    computed = DType::F32;
  SmallVector<Value> inputs;
  bool dotted = false;
  for (const Object &operand : operands) {
    const bool isCondition = function == "where" && inputs.empty() &&
                             (isIntegral(computed) || isIntegral(promote(operand)));
    Tensor lifted = lift(operand, rank, isCondition ? DType::Bool : computed);
    inputs.push_back(lifted.value);
    dotted |= isLeading(lifted);
  }
  return {create<fuse::MapOp>(typeFor(fuse::joinShapes(inputs), dtype), function, inputs), dtype,
          dotted};
}

Tensor Graph::view(const Tensor &source, ArrayRef<Size> shape, ArrayRef<Size> index,
                   std::optional<double> fill) {
  fuse::TensorType type = typeFor(shape, fuse::typeOf(source.value).getElementType());
  shape = type.getShape();
  // Even a view that changes nothing takes a few steps for each axis.
  budget.spend(4 * std::ssize(shape));
  AffineMap map = mapOver(shape, index);
  if (shape == source.shape() && map == mapOver(shape, indices(source.rank())))
    return source;
  bool inside =
      !fill || llvm::all_of(llvm::zip_equal(map.getResults(), source.shape()), [&](auto pair) {
        return fuse::isWithin(std::get<0>(pair), std::get<1>(pair), shape);
      });
  return {create<fuse::ViewOp>(type, source.value, map,
                               inside ? FloatAttr() : builder.getF64FloatAttr(*fill)),
          source.dtype, isLeading(source)};
}

Tensor Graph::gather(const Tensor &source, ArrayRef<Size> shape, ArrayRef<Size> index,
                     ArrayRef<int64_t> axes, ArrayRef<Tensor> picks) {
  const fuse::TensorType type = typeFor(shape, fuse::typeOf(source.value).getElementType());
  const SmallVector<Value> values = llvm::map_to_vector(
      picks, [&](const Tensor &pick) { return convert(pick, DType::I64).value; });
  return {create<fuse::GatherOp>(type, source.value, values, axes, mapOver(type.getShape(), index)),
          source.dtype};
}

Tensor Graph::check(const Tensor &picks, Size bound, bool wraps, const Twine &place) {
  Tensor result = convert(picks, DType::I64);
  const Value limit = lift(bound, picks.rank(), DType::I64).value;
  result.value = create<fuse::CheckOp>(typeFor(picks.shape(), DType::I64), result.value, limit,
                                       wraps, place.str());
  return result;
}

Tensor Graph::widen(const Tensor &source) {
  const ArrayRef<Size> shape = source.shape();
  if (fuse::typeOf(source.value).getElementType().isF32())
    return source;
  return {create<fuse::ViewOp>(typeFor(shape), source.value, mapOver(shape, indices(source.rank())),
                               FloatAttr()),
          DType::F32, isLeading(source)};
}

Shape Graph::narrow(ArrayRef<Size> shape, ArrayRef<Size> index) const {
  Shape narrowed(shape.size(), size(1));
  for (Size expr : index)
    for (unsigned axis : fuse::variablesOf(fuse::simplify(expr, shape)))
      narrowed[axis] = shape[axis];
  return narrowed;
}

Tensor Graph::mask(Size expr, Size bound, ArrayRef<Size> shape) {
  return view(constant(1, bound), narrow(shape, expr), fuse::simplify(expr, shape), 0.0);
}

Tensor Graph::reshape(const Tensor &source, ArrayRef<Size> shape) {
  if (llvm::is_contained(shape, size(0)))
    return {constant(0, shape, source.dtype).value, source.dtype, isLeading(source)};
  SmallVector<int64_t> from = axesAboveOne(source.shape()), to = axesAboveOne(shape);
  auto sizes = [](ArrayRef<Size> all, ArrayRef<int64_t> axes) {
    return llvm::map_to_vector<6>(axes, [&](int64_t axis) { return all[axis]; });
  };
  // The shortest runs of axes that hold the same elements; only within those do indices mix.
  auto nextRuns = [&](ArrayRef<int64_t> left, ArrayRef<int64_t> right) {
    for (size_t i = 1; i < left.size(); ++i) {
      Size count = product(sizes(source.shape(), left.take_front(i)));
      for (size_t j = 1; j < right.size(); ++j)
        if (count == product(sizes(shape, right.take_front(j))))
          return std::pair(left.take_front(i), right.take_front(j));
    }
    return std::pair(left, right);
  };
  Shape at(source.rank(), size(0));
  for (ArrayRef<int64_t> left = from, right = to; !left.empty();) {
    auto [merged, split] = nextRuns(left, right);
    Size position =
        fuse::linearize(sizes(indices(std::ssize(shape)), split), sizes(shape, split), context());
    for (auto [place, axis] : llvm::enumerate(merged)) {
      Size digit = position.floorDiv(product(sizes(source.shape(), merged.drop_front(place + 1))));
      at[axis] = place == 0 ? digit : digit % source.shape()[axis];
    }
    left = left.drop_front(merged.size());
    right = right.drop_front(split.size());
  }
  return view(source, shape, at);
}

Tensor Graph::permute(const Tensor &source, ArrayRef<int64_t> order) {
  Shape shape, at(source.rank());
  for (int64_t axis : order) {
    at[axis] = index(std::ssize(shape));
    shape.push_back(source.shape()[axis]);
  }
  return view(source, shape, at);
}

Tensor Graph::broadcast(const Tensor &source, ArrayRef<Size> shape) {
  Shape at;
  int64_t axis = std::ssize(shape) - source.rank();
  for (Size extent : source.shape()) {
    at.push_back(extent == 1 ? size(0) : index(axis));
    ++axis;
  }
  return view(source, shape, at);
}

Tensor Graph::drop(const Tensor &source, ArrayRef<int64_t> axes) {
  Shape shape, at;
  for (auto [axis, extent] : llvm::enumerate(source.shape())) {
    bool dropped = llvm::is_contained(axes, static_cast<int64_t>(axis));
    at.push_back(dropped ? size(0) : index(std::ssize(shape)));
    if (!dropped)
      shape.push_back(extent);
  }
  return view(source, shape, at);
}

SmallVector<Tensor, 3> Graph::reduce(StringRef monoid, const Tensor &source,
                                     ArrayRef<int64_t> axes) {
  if (isIntegral(source.dtype) && findMonoid(monoid)->join.empty())
    return reduce(monoid, convert(source, DType::F32), axes);
  // Only a map wraps a register around to a byte.
  if (bytesOf(elementOf(source.dtype)) == 1 && (monoid == "sum" || monoid == "product"))
    return {convert(reduce(monoid, convert(source, DType::I32), axes)[0], source.dtype)};
  Shape shape(source.shape());
  if (axes.empty()) {
    // Each element is still made a state: the variance of one element is not that element.
    shape.push_back(size(1));
    Tensor widened = view(source, shape, indices(source.rank()));
    return llvm::map_to_vector<3>(reduce(monoid, widened, source.rank()),
                                  [&](const Tensor &state) { return drop(state, source.rank()); });
  }
  for (int64_t axis : axes)
    shape[axis] = size(1);
  SmallVector<Type> types(findMonoid(monoid)->components.size(), typeFor(shape, source.dtype));
  auto op = create<fuse::ReduceOp>(types, monoid, source.value, axes);
  return llvm::map_to_vector<3>(
      op.getStates(), [&](Value state) { return Tensor{state, source.dtype, isLeading(source)}; });
}

Tensor Graph::contract(const Tensor &lhs, const Tensor &rhs, ArrayRef<int64_t> axes,
                       IntegerSet live, DType dtype) {
  Shape shape = fuse::joinShapes({lhs.value, rhs.value});
  budget.checkShape(shape);
  if (isIntegral(dtype)) {
    Tensor terms = map("mul", {lhs, rhs}, dtype);
    for (unsigned i = 0; live && i < live.getNumConstraints(); ++i)
      terms =
          map("where",
              {mask(live.getConstraint(i), size(live.isEq(i) ? 1 : kMaxInteger), shape), terms, 0},
              dtype);
    return reduce("sum", terms, axes)[0];
  }
  for (int64_t axis : axes)
    shape[axis] = size(1);
  return {create<fuse::ContractOp>(typeFor(shape), lhs.value, rhs.value, axes,
                                   live ? IntegerSetAttr::get(live) : IntegerSetAttr()),
          dtype, isLeading(lhs) || isLeading(rhs)};
}

void Graph::settle(const Tensor &result) {
  dtypes.try_emplace(result.value, result.dtype);
  SmallVector<Value> chain;
  Value value = result.value;
  while (value.getDefiningOp() && settled.insert(value.getDefiningOp()).second) {
    chain.push_back(value);
    value.getDefiningOp()->setLoc(NameLoc::get(builder.getStringAttr(label), position));
    auto view = value.getDefiningOp<fuse::ViewOp>();
    if (!view)
      break;
    value = view.getSource();
  }
  // Views follow their source, and a reduction's states stay wide.
  if (chain.empty() ||
      isa<fuse::ViewOp, fuse::GatherOp, fuse::ReduceOp>(chain.back().getDefiningOp()))
    return;
  for (Value link : chain)
    link.setType(fuse::TensorType::get(fuse::typeOf(link).getShape(), storageOf(result.dtype)));
}

void Graph::rename(const Tensor &tensor, StringRef name, bool byUser) {
  Operation *op = tensor.value.getDefiningOp();
  // A step of an operator names only a map: its reductions and products name kernels.
  if (!op || (!byUser && (!isa<fuse::MapOp>(op) || settled.contains(op))))
    return;
  const StringRef old = fuse::nameOf(tensor.value);
  while (op && fuse::nameOf(op->getResult(0)) == old && (!byUser || named.insert(op).second)) {
    op->setLoc(
        NameLoc::get(builder.getStringAttr(name), cast<NameLoc>(op->getLoc()).getChildLoc()));
    op = isa<fuse::ViewOp>(op) ? op->getOperand(0).getDefiningOp() : nullptr;
  }
}

void Graph::eraseDeadOps() {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isa<fuse::DerivativeOp>(op) ? op.getOperand(0).hasOneUse()
                                    : op.use_empty() && !isa<fuse::YieldOp>(op))
      op.erase();
}

} // namespace fusec::frontend
