// The part of the evaluator that reads and writes by index, checks indices and folds integers.

#include "Interpreter/Evaluator.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec {

LazyTensor Evaluator::applyGather(GatherOp op, const LazyTensor &source) const {
  const Extents shape = extentsOf(op), strides = rowMajorStrides(source.shape);
  const std::vector<double> elements = source.gather();
  IndexForm start;
  for (auto [coordinate, stride] : llvm::zip_equal(op.getIndex().getResults(), strides))
    start.add(IndexForm::of(coordinate, call.dims), stride);
  SmallVector<LazyTensor> operands = operandsOf(op);
  operands.front() = {shape, nullptr, start};
  const ArrayRef<int64_t> axes = op.getAxes();
  auto read = [&](const double *cells) {
    auto position = static_cast<int64_t>(cells[0]);
    for (auto [number, axis] : llvm::enumerate(axes)) {
      const int64_t index = integerIn(ElementType::I64, cells[number + 1]);
      position += index >= 0 && index < source.shape[axis] ? index * strides[axis] : 0;
    }
    return elements.empty() ? 0 : elements[position];
  };
  return LazyTensor::dense(shape, mapElements(shape, operands, read));
}

void Evaluator::forEachTerm(ScatterOp op, function_ref<void(size_t, size_t)> visit) const {
  const Extents placed = extentsOf(op.getPlacedShape());
  const Extents strides = rowMajorStrides(extentsOf(op.getResult()));
  if (countElements(placed) == 0)
    return;
  IndexForm position;
  for (auto [coordinate, stride] : llvm::zip_equal(op.getIndex().getResults(), strides))
    position.add(IndexForm::of(coordinate, call.dims), stride);
  const std::vector<double> positions = LazyTensor{placed, nullptr, position}.gather();
  const size_t row = positions.size() / placed.front();
  for (auto [term, cell] : llvm::enumerate(tensorOf(op.getKeys().front()).gather())) {
    const int64_t key = integerIn(ElementType::I64, cell);
    const size_t first = key >= 0 && key < placed.front() ? key * row : 0;
    for (size_t element = 0; element < row; ++element)
      visit(term * row + element, static_cast<size_t>(positions[first + element]));
  }
}

LazyTensor Evaluator::compute(ScatterOp op) const {
  std::vector<double> cells = tensorOf(op.getBase()).gather();
  const std::vector<double> terms = tensorOf(op.getTerms()).gather();
  const Monoid *monoid = findMonoid(op.getMonoid());
  const ElementType type = elementTypeOf(op.getType());
  forEachTerm(op, [&](size_t term, size_t place) {
    double &cell = cells[place];
    if (!monoid) {
      cell = terms[term];
    } else if (isInteger(type)) {
      const int64_t pair[] = {integerIn(type, cell), integerIn(type, terms[term])};
      cell = cellOfInteger(type, wrapTo(type, findIntegerFunction(monoid->join)->evaluate(pair)));
    } else {
      monoid->add(&cell, terms[term]);
      cell = narrow(cell);
    }
  });
  if (!isInteger(type))
    for (double &cell : cells)
      cell = narrow(cell, type);
  return LazyTensor::dense(extentsOf(op.getResult()), std::move(cells));
}

LazyTensor Evaluator::compute(CheckOp op) {
  const Extents shape = extentsOf(op);
  std::vector<double> cells = tensorOf(op.getIndices()).broadcast(shape).gather();
  const std::vector<double> sizes = tensorOf(op.getSize()).broadcast(shape).gather();
  for (auto [element, cell] : llvm::enumerate(cells)) {
    const int64_t index = integerIn(ElementType::I64, cell);
    const int64_t size = integerIn(ElementType::I64, sizes[element]);
    const int64_t wrapped = op.getWraps() && index < 0 ? index + size : index;
    const bool inside = wrapped >= 0 && wrapped < size;
    if (!inside && firstBadIndex.empty())
      firstBadIndex =
          llvm::formatv("{0}: found {1} in element {2} of the indices, for the size {3}",
                        op.getPlace(), index, element, size);
    cell = cellOfInteger(ElementType::I64, inside ? wrapped : 0);
  }
  return LazyTensor::dense(shape, std::move(cells));
}

LazyTensor Evaluator::reduceIntegers(ReduceOp op) const {
  const Monoid &monoid = op.getMonoidInfo();
  const ElementType from = elementTypeOf(op.getOperand(0)), to = elementTypeOf(op.getResult(0));
  auto *join = findIntegerFunction(monoid.join)->evaluate;
  const Extents shape = extentsOf(op.getResult(0));
  std::vector<double> cells(countElements(shape));
  sweep(termExtentsOf(op), op.getAxes(), operandsOf(op), [&](const Strip &strip) {
    std::vector<int64_t> states(strip.outputs, saturateTo(to, monoid.identity.front()));
    strip.forEachRow([&](ArrayRef<Row> rows, int64_t length) {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t pair[] = {states[i * strip.step], integerIn(from, rows[0][i])};
        states[i * strip.step] = join(pair);
      }
    });
    for (int64_t i = 0; i < strip.outputs; ++i)
      cells[strip.position(i)] = cellOfInteger(to, wrapTo(to, states[i]));
  });
  return LazyTensor::dense(shape, std::move(cells));
}

} // namespace fusec
