#include "Interpreter/LazyTensor.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Parallel.h"

#include <algorithm>
#include <array>
#include <limits>

using llvm::ArrayRef;
using llvm::SmallVector;

namespace fusec {

int64_t countElements(ArrayRef<int64_t> shape) {
  return llvm::is_contained(shape, 0) ? 0 : llvm::product_of(shape);
}

LazyTensor LazyTensor::dense(Extents shape, std::vector<double> values) {
  IndexForm offset;
  int64_t stride = values.empty() ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    offset.add(IndexForm::variable(axis), stride);
  return {std::move(shape), std::make_shared<const std::vector<double>>(std::move(values)), offset};
}

LazyTensor LazyTensor::uniform(Extents shape, double value) {
  return {std::move(shape), std::make_shared<const std::vector<double>>(1, value), IndexForm(0)};
}

LazyTensor LazyTensor::view(Extents viewShape, ArrayRef<IndexForm> index, double fill) const {
  LazyTensor result{std::move(viewShape), data, offset.substitute(index)};
  auto guard = [&](IndexForm coordinate, int64_t bound, double value) {
    if (auto [low, high] = coordinate.range(result.shape); low < 0 || high >= bound)
      result.guards.push_back({std::move(coordinate), bound, value});
  };
  for (auto [coordinate, size] : llvm::zip_equal(index, shape))
    guard(coordinate, size, fill);
  for (const Guard &inner : guards)
    guard(inner.index.substitute(index), inner.bound, inner.fill);
  return result;
}

LazyTensor LazyTensor::broadcast(const Extents &wide) const {
  SmallVector<IndexForm> index;
  for (auto [axis, size] : llvm::enumerate(shape))
    index.push_back(size == 1 ? IndexForm(0) : IndexForm::variable(axis));
  return view(wide, index, 0);
}

std::vector<double> LazyTensor::gather() const {
  return mapElements(shape, *this, [](const double *element) { return *element; });
}

namespace {

/// Reads rows of one tensor along one axis.
class RowReader {
public:
  RowReader(const LazyTensor &tensor, unsigned axis)
      : tensor(&tensor), axis(axis), linear(isLinear(tensor, axis)) {}

  static bool isLinear(const LazyTensor &tensor, unsigned axis) {
    return tensor.offset.isLinearIn(axis) &&
           llvm::all_of(tensor.guards, [&](auto &guard) { return guard.index.isLinearIn(axis); });
  }

  /// The row that starts at `index`. It lasts until the next call.
  Row read(int64_t *index, int64_t length) {
    if (linear)
      return readLinear(index, length);
    for (int64_t i = 0; i < length; ++i, ++index[axis])
      scratch[i] = readElement(index);
    index[axis] -= length;
    return {scratch.data(), 1};
  }

private:
  double at(int64_t offset) const {
    return tensor->data ? (*tensor->data)[offset] : static_cast<double>(offset);
  }

  double readElement(const int64_t *index) const {
    for (const auto &[coordinate, bound, fill] : tensor->guards)
      if (int64_t value = coordinate.evaluate(index); value < 0 || value >= bound)
        return fill;
    return at(tensor->offset.evaluate(index));
  }

  /// Each guard cuts elements off the row's two ends. What is left is read with a stride.
  Row readLinear(const int64_t *index, int64_t length) {
    int64_t begin = 0, end = length;
    for (const auto &[coordinate, bound, fill] : tensor->guards) {
      int64_t first = coordinate.evaluate(index), step = coordinate.stride(axis);
      auto outside = [&](int64_t i) { return first + i * step < 0 || first + i * step >= bound; };
      while (begin < end && outside(begin))
        scratch[begin++] = fill;
      while (begin < end && outside(end - 1))
        scratch[--end] = fill;
    }
    int64_t offset = tensor->offset.evaluate(index), stride = tensor->offset.stride(axis);
    if (tensor->data && end - begin == length)
      return {tensor->data->data() + offset, stride};
    for (int64_t i = begin; i < end; ++i)
      scratch[i] = at(offset + i * stride);
    return {scratch.data(), 1};
  }

  const LazyTensor *tensor;
  unsigned axis;
  bool linear;
  std::array<double, Strip::kLength> scratch;
};

/// The axis along which rows cost least for each element. One past the last stands for none.
unsigned chooseRowAxis(const Extents &shape, ArrayRef<LazyTensor> operands) {
  constexpr double kRowCost = 40, kDivisionCost = 40, kCacheMissCost = 2;
  unsigned best = shape.size();
  double least = std::numeric_limits<double>::infinity();
  for (auto [axis, size] : llvm::enumerate(shape)) {
    double cost = 0;
    for (const LazyTensor &operand : operands) {
      cost += kRowCost / static_cast<double>(std::clamp<int64_t>(size, 1, Strip::kLength));
      if (!RowReader::isLinear(operand, axis))
        cost += kDivisionCost;
      else if (std::abs(operand.offset.stride(axis)) > 8)
        cost += kCacheMissCost;
    }
    if (cost <= least)
      least = cost, best = axis;
  }
  return best;
}

/// The loops of one sweep. An index moves along the row axis a whole row at a time.
struct LoopNest {
  Extents shape, kept, reduced;
  unsigned rowAxis;

  int64_t stepOf(int64_t axis) const { return axis == rowAxis ? Strip::kLength : 1; }
  int64_t tripsOf(int64_t axis) const { return llvm::divideCeilSigned(shape[axis], stepOf(axis)); }

  int64_t countTrips(ArrayRef<int64_t> axes) const {
    return countElements(llvm::map_to_vector(axes, [&](int64_t axis) { return tripsOf(axis); }));
  }

  void seekStrip(Extents &index, int64_t strip) const {
    for (int64_t axis : llvm::reverse(kept)) {
      index[axis] = strip % tripsOf(axis) * stepOf(axis);
      strip /= tripsOf(axis);
    }
  }

  /// Past the last row, this comes back to the first.
  void nextRow(Extents &index) const {
    for (int64_t axis : llvm::reverse(reduced)) {
      if ((index[axis] += stepOf(axis)) < shape[axis])
        return;
      index[axis] = 0;
    }
  }

  int64_t rowLength(const Extents &index) const {
    return std::min(Strip::kLength, shape[rowAxis] - index[rowAxis]);
  }

  void placeOutputs(const Extents &index, Strip &strip) const {
    strip.step = llvm::is_contained(kept, rowAxis) ? 1 : 0;
    strip.outputs = strip.step != 0 ? rowLength(index) : 1;
    strip.firstPosition = 0;
    strip.positionStride = 1;
    for (int64_t axis : kept) {
      strip.firstPosition = strip.firstPosition * shape[axis] + index[axis];
      strip.positionStride *= axis > rowAxis ? shape[axis] : 1;
    }
  }
};

} // namespace

void sweep(const Extents &shape, ArrayRef<int64_t> axes, ArrayRef<LazyTensor> operands,
           llvm::function_ref<void(const Strip &)> visit) {
  SmallVector<LazyTensor> wide;
  for (const LazyTensor &operand : operands)
    wide.push_back(operand.broadcast(shape));
  LoopNest nest{.shape = shape, .reduced = Extents(axes), .rowAxis = chooseRowAxis(shape, wide)};
  nest.shape.push_back(1);
  for (int64_t axis = 0; axis < std::ssize(nest.shape); ++axis)
    if (!llvm::is_contained(axes, axis))
      nest.kept.push_back(axis);

  constexpr int64_t kRowsPerTask = 512;
  int64_t strips = nest.countTrips(nest.kept), rows = nest.countTrips(nest.reduced);
  int64_t stripsPerTask = llvm::divideCeilSigned(kRowsPerTask, std::max<int64_t>(rows, 1));
  auto runTask = [&](size_t task) {
    std::vector<RowReader> readers;
    for (const LazyTensor &operand : wide)
      readers.emplace_back(operand, nest.rowAxis);
    SmallVector<Row> current(wide.size());
    Extents index(nest.shape.size());
    auto forEachRow = [&](Strip::RowVisitor visitRows) {
      for (int64_t row = 0; row < rows; ++row, nest.nextRow(index)) {
        int64_t length = nest.rowLength(index);
        for (size_t i = 0; i < readers.size(); ++i)
          current[i] = readers[i].read(index.data(), length);
        visitRows(current, length);
      }
    };
    Strip strip{.forEachRow = forEachRow};
    int64_t first = static_cast<int64_t>(task) * stripsPerTask;
    for (int64_t number = first; number < std::min(first + stripsPerTask, strips); ++number) {
      nest.seekStrip(index, number);
      nest.placeOutputs(index, strip);
      visit(strip);
    }
  };
  int64_t tasks = llvm::divideCeilSigned(strips, stripsPerTask);
  if (tasks == 1)
    runTask(0);
  else
    llvm::parallelFor(0, tasks, runTask);
}

std::vector<double> mapElements(const Extents &shape, ArrayRef<LazyTensor> operands,
                                llvm::function_ref<double(const double *)> function) {
  std::vector<double> values(countElements(shape));
  sweep(shape, {}, operands, [&](const Strip &strip) {
    SmallVector<double, 8> elements(operands.size());
    strip.forEachRow([&](ArrayRef<Row> rows, int64_t length) {
      for (int64_t i = 0; i < length; ++i) {
        for (size_t operand = 0; operand < rows.size(); ++operand)
          elements[operand] = rows[operand][i];
        values[strip.position(i)] = function(elements.data());
      }
    });
  });
  return values;
}

} // namespace fusec
