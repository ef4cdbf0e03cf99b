// Builds the body of a fuse.program, and keeps its open dimensions and their requirements.
#pragma once

#include "Frontend/Budget.h"
#include "Fuse/Fuse.h"

#include "mlir/IR/Builders.h"

namespace fusec::fuse {
struct IndexedWrite;
} // namespace fusec::fuse

namespace fusec::frontend {

/// Callers have checked shapes already: nothing here fails, though `budget` may be exceeded.
class Graph {
public:
  struct OpenDim {
    /// `...` for the leading product.
    StringRef name;
    /// Zero until one is picked.
    int64_t usual = 0;
  };
  /// `size >= 0` must hold at launch.
  struct Requirement {
    Size size;
    std::string message;
    SMLoc loc;
  };

  explicit Graph(mlir::Block &block, mlir::MLIRContext &context);

  mlir::MLIRContext *context() const { return builder.getContext(); }
  mlir::Type storageOf(DType dtype);

  Size size(int64_t value) const { return mlir::getAffineConstantExpr(value, context()); }
  Size sizeOf(const Object &object) const;
  Shape shapeOf(const Object &sizes) const;
  /// The index along `axis`, and those along the first `rank` axes.
  Size index(int64_t axis) const { return mlir::getAffineDimExpr(axis, context()); }
  Shape indices(int64_t rank) const;
  Size product(ArrayRef<Size> sizes);

  std::optional<Size> findDim(StringRef name) const;
  Size addDim(StringRef name, int64_t usual);
  /// Whether axis 0 stands for any number of axes.
  bool isLeading(const Tensor &tensor) const;
  /// Its shape as a list, which says that too.
  Object sizesOf(const Tensor &tensor) const {
    return isLeading(tensor) ? Object::dottedShape(tensor.shape()) : tensor.shape();
  }

  /// Adds one op after all those so far.
  template <class Op, class... Parts>
  Op create(Parts &&...parts) {
    return Op::create(builder, location(), std::forward<Parts>(parts)...);
  }
  mlir::Value write(const fuse::IndexedWrite &write);

  Tensor constant(double value, ArrayRef<Size> shape, DType dtype = DType::Weak);
  Tensor iota(Size expr, ArrayRef<Size> shape, DType dtype = DType::Weak);
  Tensor random(ArrayRef<Size> shape);
  /// `value`, a tensor or a number, with axes of size 1 in front up to `rank`.
  Tensor lift(const Object &value, int64_t rank);
  /// The same, converted to `dtype`.
  Tensor lift(const Object &value, int64_t rank, DType dtype);
  /// `source` as a tensor of `dtype`. Between two real types, nothing is rounded.
  Tensor convert(const Tensor &source, DType dtype);
  /// Converts the operands to `dtype`, or for a comparison to the type that they promote to.
  Tensor map(StringRef function, ArrayRef<Object> operands, DType dtype);
  /// Returns `source` if that is all the view would do. `fill` is dropped if it is never read.
  Tensor view(const Tensor &source, ArrayRef<Size> shape, ArrayRef<Size> index,
              std::optional<double> fill = std::nullopt);
  /// A view whose positions on the source's `axes` are the elements of `picks`, which are integers
  /// of the rank of `shape`.
  Tensor gather(const Tensor &source, ArrayRef<Size> shape, ArrayRef<Size> index,
                ArrayRef<int64_t> axes, ArrayRef<Tensor> picks);
  /// `picks` as `i64`, once they are found to lie below `bound`.
  Tensor check(const Tensor &picks, Size bound, bool wraps, const llvm::Twine &place);
  /// The same elements, as a value of `f32` in the IR.
  Tensor widen(const Tensor &source);
  /// 1 where `0 <= expr < bound`, else 0.
  Tensor mask(Size expr, Size bound, ArrayRef<Size> shape);
  /// `shape` with size 1 on the axes that `index` does not name.
  Shape narrow(ArrayRef<Size> shape, ArrayRef<Size> index) const;
  Tensor reshape(const Tensor &source, ArrayRef<Size> shape);
  Tensor permute(const Tensor &source, ArrayRef<int64_t> order);
  Tensor broadcast(const Tensor &source, ArrayRef<Size> shape);
  /// Removes `axes`, which have size 1.
  Tensor drop(const Tensor &source, ArrayRef<int64_t> axes);
  SmallVector<Tensor, 3> reduce(StringRef monoid, const Tensor &source, ArrayRef<int64_t> axes);
  Tensor contract(const Tensor &lhs, const Tensor &rhs, ArrayRef<int64_t> axes,
                  mlir::IntegerSet live, DType dtype);

  /// Marks the end of one of the user's operators. Its steps stay in float32; only the op that
  /// computes `result` takes the element type, and the operator's name.
  void settle(const Tensor &result);
  /// Gives the ops behind `tensor` a variable's name, unless they have one.
  void rename(const Tensor &tensor, StringRef name, bool byUser);
  void eraseDeadOps();

  Budget budget;
  /// The name of new ops.
  StringRef label;
  /// Where the spec writes the operator that is under way.
  mlir::Location position;
  SmallVector<OpenDim> dims;
  std::vector<Requirement> requirements;
  /// The current value of each `mut` parameter.
  SmallVector<Tensor> slots;
  /// The type in which PyTorch would store each result of the user's operators.
  llvm::DenseMap<mlir::Value, DType> dtypes;

private:
  mlir::Location location();
  fuse::TensorType typeFor(ArrayRef<Size> shape, mlir::Type element = {});
  /// The type of an operator's steps: float32 for any real one.
  fuse::TensorType typeFor(ArrayRef<Size> shape, DType dtype);
  mlir::AffineMap mapOver(ArrayRef<Size> shape, ArrayRef<Size> index);

  mlir::Block &block;
  mlir::OpBuilder builder;
  llvm::DenseSet<mlir::Operation *> settled, named;
  unsigned streams = 0;
};

} // namespace fusec::frontend
