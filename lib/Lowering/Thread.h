// Writes one thread's program.
//
// Callers speak in loop variables and expressions of them. This class knows which scope binds each
// variable, turns expressions into integer code of the right width, and can step outward to where
// a value stops varying.
#pragma once

#include "Fuse/Elements.h"
#include "Kernel/Kernel.h"
#include "Loops/Variables.h"

namespace fusec::lowering {

/// A tensor in memory, as the launcher knows it.
struct Memory {
  llvm::StringRef source;
  int64_t index;
  std::string name;
  fuse::TensorType type;
  bool byValue = false;
  /// Whether the kernel may both read and write it.
  bool updated = false;

  /// Whether the caller chooses its address. The launcher aligns the workspace.
  bool mayBeUnaligned() const { return source != "buffer"; }
  mlir::Type inRegisters() const { return fuse::inRegisters(type.getElementType()); }
};

class Thread {
public:
  using Body = llvm::function_ref<void()>;

  /// Starts a kernel at the end of `program`, whose name is put before `name`.
  Thread(kernel::ProgramOp program, const llvm::Twine &name, const llvm::Twine &summary,
         Variables &variables, int64_t threads);

  Variables &variables;
  kernel::FuncOp func;
  mlir::OpBuilder builder;
  /// The variable for the thread's number in its block.
  unsigned number;
  /// The number of its warp, and of its lane.
  mlir::AffineExpr warp;
  mlir::AffineExpr lane() const { return variables[number] % 32; }
  /// How many threads meet at `sync`. The others have work of their own.
  int64_t workers;

  // Arguments.

  mlir::Value argument(const Memory &memory, bool written = false, int64_t alignment = 0,
                       kernel::TensorMapAttr map = {});
  /// Keeps the assembler from moving the loads of `memory` down to their uses, as it may do to save
  /// registers. Each would then wait for the one before.
  void orderLoads(const Memory &memory);
  mlir::Value seed();

  // Variables and scopes.

  /// Adds a variable that stands for `value` in this scope.
  unsigned define(const llvm::Twine &name, mlir::AffineExpr extent, mlir::Value value);
  void bind(unsigned variable, mlir::Value value) { scopes.back().bound[variable] = value; }
  /// Gives `digits`, fastest first, the values with which they spell `spelt`.
  void bindDigits(llvm::ArrayRef<unsigned> digits, mlir::AffineExpr spelt);
  /// Makes the grid count through `digits`, and binds them.
  void bindGrid(llvm::ArrayRef<unsigned> digits);
  /// Binds the schedule's lane and warp digits.
  void bindThreads();
  /// Indices that hold `sum` will refer to it by `name`.
  void abbreviate(mlir::AffineExpr sum, llvm::StringRef name);

  /// Nested loops, the first outermost. Those over register variables are unrolled.
  void loop(llvm::ArrayRef<unsigned> counters, Body body);
  void loop(unsigned counter, mlir::Value first, mlir::Value step, Body body);
  /// A null condition holds.
  void when(mlir::Value condition, Body body, Body otherwise = nullptr);
  /// Keeps `hoist` from leaving the current scope.
  void seal() { scopes.back().sealed = true; }
  /// The same, only while `body` runs.
  void sealFor(Body body) {
    const bool was = std::exchange(scopes.back().sealed, true);
    body();
    scopes.back().sealed = was;
  }
  /// Runs `body` in the outermost scope in which all of `needed` have their current values.
  void hoist(const IndexSet &needed, Body body);
  /// Whether `hoist` would leave a rolled loop.
  bool isInvariant(const IndexSet &needed) const;
  /// Whether the current scope lies in a rolled loop.
  bool repeats() const {
    return llvm::any_of(scopes, [](const Scope &scope) { return scope.rolled; });
  }
  /// Whether what was computed from `needed` in `block` is at hand, and still right.
  bool sees(mlir::Block *block, const IndexSet &needed) const;
  mlir::Block *block() const { return scopes.back().block; }
  /// The depth of the scope that `hoist` would choose.
  size_t depthOf(const IndexSet &needed) const;

  // Integers.

  mlir::Value index(mlir::AffineExpr expr, const llvm::Twine &name = "");
  mlir::Value builtin(llvm::StringRef variable, const llvm::Twine &name = "");
  mlir::Value integer(int64_t value, unsigned bits = 32);
  /// An `int`, for a value that the caller knows to fit.
  mlir::Value narrow(mlir::AffineExpr expr);
  /// Whether all of `bounds` hold; null if they always do.
  mlir::Value holds(llvm::ArrayRef<Bound> bounds);
  bool isCertain(const Bound &bound) const {
    return fuse::isWithin(bound.index, bound.size, variables.extents);
  }
  mlir::Value compare(mlir::arith::CmpIPredicate predicate, mlir::AffineExpr left,
                      mlir::AffineExpr right);

  // Statements and expressions.

  mlir::Location named(const llvm::Twine &name = "");
  void comment(const llvm::Twine &text);
  /// A float, unless `type` is given. An integer type takes the nearest of its values.
  mlir::Value real(double value, mlir::Type type = {});
  /// `value` as another of the types that registers hold.
  mlir::Value convert(mlir::Value value, mlir::Type type);
  /// `value` where `condition` holds, which a null one does, and elsewhere `otherwise`. The value
  /// is computed either way, since a branch would keep it from overlapping with its neighbours.
  mlir::Value orElse(mlir::Value condition, mlir::Value value, double otherwise);
  mlir::Value truth(bool value);
  /// An array in registers, of floats unless `type` is given.
  mlir::Value array(const llvm::Twine &name, llvm::ArrayRef<int64_t> shape, bool zeroed = false,
                    mlir::Type type = {});
  /// An array in shared memory. `scratch` ones share one place, after the others so far.
  mlir::Value shared(const llvm::Twine &name, llvm::ArrayRef<int64_t> shape, mlir::Type element,
                     bool scratch = false);
  using Subscripts = llvm::ArrayRef<mlir::AffineExpr>;
  /// These two convert between the array's elements and what registers hold.
  mlir::Value load(mlir::Value base, Subscripts subscripts = {});
  void store(mlir::Value value, mlir::Value base, Subscripts subscripts = {});
  mlir::Value slice(mlir::Value base, Subscripts subscripts);
  mlir::Value address(mlir::Value base, Subscripts subscripts, const llvm::Twine &name = "");
  /// `callee` may be one of `+ - * /`. Any other gives a float, unless `type` is given.
  mlir::Value apply(llvm::StringRef callee, mlir::ValueRange inputs,
                    llvm::ArrayRef<int64_t> constants = {}, mlir::Type type = {});
  kernel::CallOp call(llvm::StringRef callee, mlir::ValueRange inputs = {},
                      llvm::ArrayRef<int64_t> constants = {}, mlir::Type type = {});
  /// The `value` of the lane whose number differs in the bits of `lanes`.
  mlir::Value swap(mlir::Value value, mlir::Value lanes) {
    return call("__shfl_xor_sync", {integer(-1), value, lanes}, {}, value.getType()).getResult();
  }
  /// A barrier for the workers.
  void sync();
  /// One matrix instruction of the warpgroup.
  void wgmma(mlir::Type element, mlir::Value d, mlir::Value a, mlir::Value b,
             mlir::Value accumulate);
  /// `descriptor`, moved on by `units` of 16 bytes.
  mlir::Value advance(mlir::Value descriptor, mlir::AffineExpr units);

private:
  struct Scope {
    explicit Scope(mlir::Block *block) : block(block) {}

    mlir::Block *block;
    bool rolled = false, sealed = false;
    llvm::DenseMap<unsigned, mlir::Value> bound;
  };
  struct Abbreviation {
    fuse::LinearForm sum;
    std::string name;
    llvm::SmallVector<mlir::Value, 1> values;
  };
  struct Operands {
    llvm::SetVector<mlir::Value> dims, symbols;
  };

  void enter(mlir::Block *block, Body body);
  mlir::Value bindArgument(kernel::BindingAttr binding, mlir::Type type, const llvm::Twine &name);
  mlir::Value valueOf(unsigned variable) const;
  mlir::Value valueOf(Abbreviation &abbreviation);
  mlir::AffineExpr overOperands(mlir::AffineExpr expr, Operands &operands);
  /// Binds a grid digit of open extent, and returns what is left of `spelt` for the next ones.
  mlir::AffineExpr bindBlockDigit(unsigned digit, mlir::AffineExpr spelt);
  /// A size that is computed once; `narrowed` if the caller knows it to fit an `int`.
  mlir::Value openSize(mlir::AffineExpr size, const llvm::Twine &name, bool narrowed = false);
  mlir::Value compute(mlir::AffineExpr expr, const llvm::Twine &name, bool abbreviated);
  mlir::Value clamped(mlir::AffineExpr expr);
  /// `size` as the limit of `index`, by name if it is the extent of the axis that that runs along.
  mlir::Value limit(mlir::AffineExpr index, mlir::AffineExpr size);
  mlir::Value compare(mlir::arith::CmpIPredicate predicate, mlir::Value left, mlir::Value right);
  llvm::SmallVector<mlir::Value> indices(Subscripts subscripts);

  llvm::SmallVector<Scope> scopes;
  llvm::SmallVector<Abbreviation> abbreviations;
  llvm::DenseMap<const Axis *, mlir::Value> namedExtents;
  llvm::DenseMap<std::pair<mlir::AffineExpr, int>, mlir::Value> openSizes;
  llvm::DenseMap<mlir::AffineExpr, llvm::SmallVector<mlir::Value, 1>> clampedValues;
  int64_t sharedEnd = 0;
};

} // namespace fusec::lowering
