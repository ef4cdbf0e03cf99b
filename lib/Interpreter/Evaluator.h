// Computes a program's ops one at a time.
#pragma once

#include "Fuse/Cells.h"
#include "Fuse/ScatterOps.h"
#include "Interpreter/Interpreter.h"
#include "Interpreter/LazyTensor.h"

namespace fusec {

/// Whether `op` rounds to a 16-bit type.
bool isCast(fuse::MapOp op);

/// Calls `visit` on each op but the terminator, then `release` on each value that it used last.
void walkWithLiveness(fuse::ProgramOp program, llvm::function_ref<void(mlir::Operation *)> visit,
                      llvm::function_ref<void(mlir::Value)> release);

class Evaluator {
public:
  /// `call` has to fit the program's signature.
  Evaluator(fuse::ProgramOp program, const HostCall &call, Arithmetic arithmetic);

  void evaluate(mlir::Operation *op);
  void release(mlir::Value value) { tensors.erase(value); }
  const LazyTensor &tensorOf(mlir::Value value) const { return tensors.at(value); }

  Extents extentsOf(llvm::ArrayRef<mlir::AffineExpr> shape) const;
  Extents extentsOf(mlir::Value value) const { return extentsOf(fuse::typeOf(value).getShape()); }
  /// The shape that the operands of a map, reduction or contraction broadcast to.
  Extents termExtentsOf(mlir::Operation *op) const;

  /// `source`, read as `op` reads its own.
  LazyTensor applyView(fuse::ViewOp op, const LazyTensor &source, double fill) const;
  LazyTensor applyGather(fuse::GatherOp op, const LazyTensor &source) const;
  /// Calls `visit` for each element of the terms, in order, with its position among them and in the
  /// result.
  void forEachTerm(fuse::ScatterOp op, llvm::function_ref<void(size_t, size_t)> visit) const;
  /// Calls `visit` with the position of each element, after that of the one before it in the scan.
  /// That is its second argument, or -1.
  void forEachStep(fuse::ScanOp op, llvm::function_ref<void(int64_t, int64_t)> visit) const;
  /// 1 for the terms that exist, and 0 for the others.
  LazyTensor liveTermsOf(fuse::ContractOp op) const;

  /// Empty unless an index was out of range. Its `check` then gave 0.
  std::string firstBadIndex;

private:
  LazyTensor compute(fuse::ConstantOp op) const;
  LazyTensor compute(fuse::IotaOp op) const;
  LazyTensor compute(fuse::RandomOp op) const;
  LazyTensor compute(fuse::MapOp op) const;
  LazyTensor compute(fuse::ViewOp op) const;
  LazyTensor compute(fuse::ContractOp op) const;
  LazyTensor compute(fuse::ScanOp op) const;
  void reduce(fuse::ReduceOp op);
  // Integers.cpp has these.
  LazyTensor compute(fuse::GatherOp op) const { return applyGather(op, tensorOf(op.getSource())); }
  LazyTensor compute(fuse::CheckOp op);
  LazyTensor compute(fuse::ScatterOp op) const;
  LazyTensor reduceIntegers(fuse::ReduceOp op) const;

  llvm::SmallVector<LazyTensor> operandsOf(mlir::Operation *op) const;
  /// Rounds as the arithmetic does. As in PyTorch, a result of 16 bits is a float32 first.
  double narrow(double value, ElementType element = ElementType::F32) const {
    if (arithmetic == Arithmetic::Float64 || isInteger(element))
      return value;
    return roundTo(element, bytesOf(element) == 2 ? roundToF32(value) : value);
  }

  const HostCall &call;
  Arithmetic arithmetic;
  fuse::Precision precision;
  llvm::DenseMap<mlir::Value, LazyTensor> tensors;
};

} // namespace fusec
