// Lays a product's operands out for its kernel, where that saves more than it costs.
//
// The copy engine feeds the tensor cores fastest, but takes only tensors that lie in memory, with
// aligned runs along the depth or across it. Any operand becomes one if a kernel of its own first
// computes it. That is free where an earlier kernel stores it anyway, and only has to store its
// axes in another order. So no product is slower than a copy and a plain product.
#pragma once

#include "Fuse/Fuse.h"

#include "llvm/ADT/DenseSet.h"

#include <array>

namespace fusec::tiling {

/// What lies along adjacent elements of an operand that is laid out anew.
enum class Layout : uint8_t { Kept, Depth, Across };

/// For the left and the right operand.
using Layouts = std::array<Layout, 2>;

/// `depth kept`
std::string textOf(Layouts layouts);
std::optional<Layouts> parseLayouts(llvm::StringRef text);

/// The product whose operands may be laid out, or null.
fuse::ContractOp productToLayOut(fuse::GroupOp group);

/// A group's product, with each way to lay its operands out.
class Operands {
public:
  /// The tensors in `settled` keep the order of their axes.
  Operands(fuse::GroupOp group, fuse::ContractOp product, llvm::DenseSet<mlir::Value> &settled);
  Operands(const Operands &) = delete;
  ~Operands();

  /// Has `cost` count on the copies that were made for later products, and on those that the
  /// `undecided` ones could share.
  void consult(llvm::ArrayRef<fuse::GroupOp> undecided);
  bool offers(Layouts layouts) const;
  /// What laying them out adds, in cycles.
  double cost(Layouts layouts) const;
  /// Calls `visit` while the group reads its operands as if they were laid out so.
  void suppose(Layouts layouts, llvm::function_ref<void()> visit);
  void apply(Layouts layouts);

private:
  /// One operand in one layout.
  struct Copy {
    /// The new tensor as a view of the operand's source, and the operand as a view of `argument`,
    /// which stands for that tensor.
    fuse::ViewOp tensor, reader;
    mlir::BlockArgument argument;
    /// If the source is an earlier group's result that can be stored so instead, its axis that goes
    /// last.
    std::optional<unsigned> reordered;
    /// The share of its cost that this product bears.
    double share = 1;
  };

  std::optional<Copy> prepare(unsigned operand, Layout layout);
  llvm::SmallVector<Copy *> offered();
  std::optional<unsigned> findReordered(fuse::ViewOp operand, unsigned last) const;
  void outline(const Copy &copy, unsigned operand);

  fuse::GroupOp group;
  fuse::ContractOp product;
  llvm::DenseSet<mlir::Value> &settled;
  /// By operand and layout.
  std::array<std::array<std::optional<Copy>, 3>, 2> copies;
  /// What was added to the group's body, and is erased unless it comes to be used.
  llvm::SmallVector<mlir::Operation *> drafts;
  bool changed = false;
};

} // namespace fusec::tiling
