// Computes the nodes of a loop graph in one thread.
//
// A node's value is an array over the register variables that it depends on, computed in the
// outermost scope that binds its other variables. A map that its user needs once for each element
// gets no array, and is written into the user's expression.
#pragma once

#include "Loops/Budgets.h"
#include "Lowering/Transfer.h"

namespace fusec::lowering {

/// The memory behind each of a group's inputs and stored values.
using MemoryMap = llvm::DenseMap<mlir::Value, Memory>;

class Evaluator {
public:
  /// A node that the whole block computes, and what gives a thread its elements.
  struct Supply {
    const Node *node = nullptr;
    std::function<Held(Evaluator &)> take;
  };

  /// The value of `given`, which the caller supplies with `assume`, varies with `givenVariables`.
  Evaluator(Thread &thread, const MemoryMap &inputs, Placement placement,
            const Node *given = nullptr, const IndexSet &givenVariables = {});

  Thread &thread;
  const MemoryMap &inputs;
  const Placement placement;
  /// Runs the contraction on tensor cores. Without it, the thread multiplies for itself.
  std::function<Held()> multiply;
  Supply supply;
  /// Loads may skip the elements outside these.
  llvm::SmallVector<Bound> wanted;
  /// Outside these, what is `given` may be anything.
  llvm::SmallVector<Bound> meaningful;
  /// No larger array leaves a loop, where it would hold registers for longer.
  int64_t maxHoisted = kMaxHoisted;
  /// Whether it redoes what tensor cores left in doubt. Sums are then float64, and a fold ends as
  /// soon as it is NaN throughout, which keeps a diverged model from crawling.
  bool isRedoing = false;

  /// Computes what `element` will need in loops over the register variables `nest`.
  void prepare(const Node &node, llvm::ArrayRef<unsigned> nest);
  /// Computes all of the node's elements.
  Held hold(const Node &node);
  /// The element at the current values of the register variables, in its own type or in `type`.
  mlir::Value element(Ref ref);
  mlir::Value element(Ref ref, mlir::Type type) { return thread.convert(element(ref), type); }
  /// Makes `held` the node's value in this scope.
  void assume(const Node &node, const Held &held);

  /// Every variable that the node's value depends on.
  IndexSet variablesOf(const Node &node);
  /// Those that index its array, slowest first, and the others.
  llvm::SmallVector<unsigned> registersOf(const Node &node);
  IndexSet scopeOf(const Node &node) { return variablesOf(node) - setOf(registersOf(node)); }

  /// An array of `type` for each of `names`, over `registers`.
  Held declare(llvm::ArrayRef<std::string> names, llvm::ArrayRef<unsigned> registers,
               mlir::Type type);
  /// Computes `function` at the program's precision, in the type that the last operand has.
  mlir::Value apply(const ScalarFunction &function, mlir::ValueRange operands,
                    bool isCoarse = false);

private:
  std::optional<Held> find(const Node &node);
  bool leavesLoop(const Node &node);
  void prepareOperands(const Node &node, llvm::ArrayRef<unsigned> nest,
                       llvm::DenseSet<const Node *> &seen);
  void prepare(const Node &node, llvm::ArrayRef<unsigned> nest, llvm::DenseSet<const Node *> &seen);
  Held computeAll(const Node &node);
  mlir::Value compute(const Node &node);
  mlir::Value computeMap(const Node &node);

  struct Facts {
    IndexSet variables;
    unsigned users = 0;
    bool aboveFold = false, isCoarse = false;
    llvm::SmallVector<std::pair<mlir::Block *, Held>, 1> arrays;
    llvm::SmallVector<std::pair<mlir::Block *, mlir::Value>, 1> scalars;
  };
  llvm::DenseMap<const Node *, Facts> facts;
};

/// The type of the node's value in registers.
inline mlir::Type typeOf(const Node &node) { return fuse::registerTypeOf(node.value); }

/// What to call the node's value in CUDA.
std::string nameOf(const Node &node, unsigned component = 0);

} // namespace fusec::lowering
