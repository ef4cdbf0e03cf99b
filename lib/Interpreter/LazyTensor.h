// The interpreter's tensors, whose views copy nothing, and the one loop nest that reads them.
#pragma once

#include "Interpreter/IndexForm.h"
#include "Support/Strides.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusec {

int64_t countElements(llvm::ArrayRef<int64_t> shape);

/// Element i is `data[offset(i)]`, unless a guard says otherwise.
struct LazyTensor {
  /// The element is `fill` where `index` lies outside `[0, bound)`.
  struct Guard {
    IndexForm index;
    int64_t bound;
    double fill;
  };

  Extents shape;
  /// If null, the element is its offset.
  std::shared_ptr<const std::vector<double>> data;
  IndexForm offset;
  /// The first that applies wins.
  std::vector<Guard> guards;

  static LazyTensor dense(Extents shape, std::vector<double> values);
  static LazyTensor uniform(Extents shape, double value);

  /// The tensor of `viewShape` whose element i is this one's at `index(i)`, or else `fill`.
  LazyTensor view(Extents viewShape, llvm::ArrayRef<IndexForm> index, double fill) const;
  /// With axes of size 1 stretched to `wide`.
  LazyTensor broadcast(const Extents &wide) const;
  /// All elements in row-major order.
  std::vector<double> gather() const;
};

/// Consecutive elements along one axis.
struct Row {
  const double *start;
  int64_t stride;

  double operator[](int64_t i) const { return start[i * stride]; }
};

/// A few outputs of an op, and the operands' elements that go into them.
struct Strip {
  /// The most outputs in a strip, and the most elements in a row.
  static constexpr int64_t kLength = 256;

  using RowVisitor = llvm::function_ref<void(llvm::ArrayRef<Row> rows, int64_t length)>;

  int64_t outputs;
  /// Element i of a row goes into output `i * step`: 0 if rows run along a reduced axis, else 1.
  int64_t step;
  int64_t firstPosition, positionStride;
  /// Calls the visitor with a row of each operand, until all elements are through.
  llvm::function_ref<void(RowVisitor)> forEachRow;

  /// Where an output lies in the row-major result.
  int64_t position(int64_t output) const { return firstPosition + output * positionStride; }
};

/// Covers the result of folding `axes` of `shape` with strips, in parallel. Operands broadcast.
void sweep(const Extents &shape, llvm::ArrayRef<int64_t> axes, llvm::ArrayRef<LazyTensor> operands,
           llvm::function_ref<void(const Strip &)> visit);

/// The row-major tensor of `function` at each index, which gets one element of each operand.
std::vector<double> mapElements(const Extents &shape, llvm::ArrayRef<LazyTensor> operands,
                                llvm::function_ref<double(const double *)> function);

} // namespace fusec
