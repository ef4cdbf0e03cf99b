// Works out which ops of a kernel are statements, and which are printed inside others.
#pragma once

#include "Kernel/Kernel.h"

namespace fusec::emit {

enum class Form : uint8_t {
  Unused,    ///< Nothing depends on it.
  Inline,    ///< Printed wherever its value is used.
  Declared,  ///< `const T name = ...;`, or an array.
  Statement, ///< Printed in its place, for its effect.
};

/// A store of `element op operand` to `element`.
struct Update {
  llvm::StringRef op;
  mlir::Value operand;
};

/// The name in the location of `value`; may be empty.
llvm::StringRef wishedName(mlir::Value value);

/// Whether the text of its owner has `operand`. The map of a `kernel.index` may ignore some.
bool isPrinted(mlir::OpOperand &operand);

/// Whether `op` computes in 64 bits.
bool isWide(kernel::IndexOp op);

class Placement {
public:
  explicit Placement(kernel::FuncOp func);

  Form formOf(mlir::Operation *op) const { return forms.lookup(op); }
  bool isUsed(mlir::Value value) const;
  std::optional<Update> asUpdate(kernel::StoreOp store) const;
  /// The store that gives the variable `array` its first value, if it can declare it too.
  kernel::StoreOp initializerOf(kernel::ArrayOp array) const;

private:
  void markUsed(kernel::FuncOp func);
  void findUpdate(kernel::StoreOp store);
  void place(mlir::Operation *op);
  bool canInline(mlir::Operation *op, llvm::ArrayRef<mlir::Operation *> statements) const;
  bool canMove(mlir::Operation *op, mlir::Operation *statement) const;
  void limitSize(mlir::Operation *op);

  llvm::DenseMap<mlir::Operation *, Form> forms;
  /// For each inline op, the statement of each of its appearances.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *, 1>> hosts;
  /// The inline ops that `?:`, `&&` or `||` might skip.
  llvm::DenseSet<mlir::Operation *> skippable;
  /// How many ops an inline op's text holds.
  llvm::DenseMap<mlir::Operation *, unsigned> sizes;
  llvm::DenseMap<mlir::Operation *, Update> updates;
};

} // namespace fusec::emit
