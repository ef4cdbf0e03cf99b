#include "Emit/Placement.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace fusec::emit {

using kernel::rootOf;

/// An expression of more ops than this is cut with a temporary.
constexpr unsigned kMaxExpressionSize = 16;

StringRef wishedName(Value value) {
  auto named = dyn_cast<NameLoc>(value.getLoc());
  return named ? named.getName().getValue() : "";
}

bool isPrinted(OpOperand &operand) {
  auto index = dyn_cast<kernel::IndexOp>(operand.getOwner());
  if (!index)
    return true;
  const AffineMap map = index.getMap();
  const unsigned position = operand.getOperandNumber();
  return position < map.getNumDims() ? map.isFunctionOfDim(position)
                                     : map.isFunctionOfSymbol(position - map.getNumDims());
}

bool isWide(kernel::IndexOp op) {
  return op.getType().isInteger(64) || llvm::any_of(op->getOpOperands(), [](OpOperand &operand) {
           return isPrinted(operand) && operand.get().getType().isInteger(64);
         });
}

/// Whether `memref` is in registers, which only ops that name it can change.
static bool isLocal(Value memref) { return rootOf(memref).getDefiningOp<kernel::ArrayOp>(); }

static bool hasEffect(Operation *op) {
  return isa<kernel::StoreOp, kernel::CallOp, kernel::WgmmaOp, kernel::BreakOp>(op);
}

/// Whether `op` itself may change what is read from `memref`.
static bool mayWrite(Operation *op, Value memref) {
  if (!hasEffect(op))
    return false;
  auto store = dyn_cast<kernel::StoreOp>(op);
  if (!isLocal(memref))
    return !store || !isLocal(store.getBase());
  return llvm::any_of(op->getOperands(),
                      [&](Value operand) { return rootOf(operand) == rootOf(memref); });
}

/// The memory that the value of `op` depends on.
static SmallVector<Value, 1> readsOf(Operation *op) {
  if (auto load = dyn_cast<kernel::LoadOp>(op))
    return {load.getBase()};
  SmallVector<Value, 1> reads;
  if (isa<kernel::ApplyOp>(op))
    llvm::copy_if(op->getOperands(), std::back_inserter(reads), isLocal);
  return reads;
}

/// Whether `a` and `b` must run in the order that they have.
static bool conflicts(Operation *a, Operation *b) {
  auto changes = [](Operation *writer, Operation *reader) {
    return llvm::any_of(readsOf(reader), [&](Value read) { return mayWrite(writer, read); });
  };
  return (hasEffect(a) && hasEffect(b)) || changes(a, b) || changes(b, a);
}

/// Whether `a` and `b` are one value, or the same unnamed index arithmetic.
static bool areSame(Value a, Value b) {
  if (a == b)
    return true;
  Operation *first = a.getDefiningOp(), *second = b.getDefiningOp();
  return isa_and_nonnull<arith::ConstantOp, kernel::IndexOp, kernel::SliceOp>(first) && second &&
         wishedName(a).empty() && wishedName(b).empty() && a.getType() == b.getType() &&
         first->getName() == second->getName() &&
         first->getAttrDictionary() == second->getAttrDictionary() &&
         llvm::equal(first->getOperands(), second->getOperands(), areSame);
}

/// Whether `op` reads as well repeated as a temporary's name would.
static bool isTrivial(Operation *op) {
  if (auto load = dyn_cast<kernel::LoadOp>(op))
    return isLocal(load.getBase());
  return isa<arith::ConstantOp, arith::ExtSIOp, kernel::BuiltinOp, kernel::SliceOp>(op);
}

Placement::Placement(kernel::FuncOp func) {
  markUsed(func);
  SmallVector<Operation *> ops;
  func.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  // Users come first, so each op knows where its value will be printed.
  for (Operation *op : llvm::reverse(ops))
    if (formOf(op) != Form::Unused)
      place(op);
  for (Operation *op : ops)
    if (formOf(op) == Form::Inline)
      limitSize(op);
}

void Placement::markUsed(kernel::FuncOp func) {
  // A store to an array matters only once something else needs the array.
  DenseMap<Operation *, SmallVector<Operation *>> storesTo;
  SmallVector<Operation *> pending;
  func.walk([&](Operation *op) {
    auto store = dyn_cast<kernel::StoreOp>(op);
    if (store && isLocal(store.getBase()))
      storesTo[rootOf(store.getBase()).getDefiningOp()].push_back(op);
    else if (hasEffect(op))
      pending.push_back(op);
  });
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (!op || op == func || !forms.try_emplace(op, Form::Statement).second)
      continue;
    pending.push_back(op->getParentOp());
    for (OpOperand &operand : op->getOpOperands())
      if (isPrinted(operand))
        pending.push_back(operand.get().getDefiningOp());
    llvm::append_range(pending, storesTo.lookup(op));
  }
}

bool Placement::isUsed(Value value) const {
  return llvm::any_of(value.getUses(), [&](OpOperand &use) {
    return isPrinted(use) && formOf(use.getOwner()) != Form::Unused;
  });
}

std::optional<Update> Placement::asUpdate(kernel::StoreOp store) const {
  auto found = updates.find(store);
  return found == updates.end() ? std::nullopt : std::optional(found->second);
}

kernel::StoreOp Placement::initializerOf(kernel::ArrayOp array) const {
  if (array.getZeroed() || array.getType().getRank() != 0)
    return nullptr;
  Operation *first = nullptr;
  for (Operation *user : array->getUsers()) {
    Operation *statement = array->getBlock()->findAncestorOpInBlock(*user);
    if (formOf(user) != Form::Unused && (!first || statement->isBeforeInBlock(first)))
      first = statement;
  }
  auto store = dyn_cast_or_null<kernel::StoreOp>(first);
  return store && !asUpdate(store) ? store : nullptr;
}

void Placement::findUpdate(kernel::StoreOp store) {
  auto isPrivate = [&](Value value) {
    return value.hasOneUse() && wishedName(value).empty() &&
           value.getParentBlock() == store->getBlock();
  };
  Operation *op = store.getValue().getDefiningOp();
  if (!op || !isPrivate(store.getValue()) ||
      store.getValue().getType() != store.getBase().getType().getElementType())
    return;
  const StringRef symbol = llvm::TypeSwitch<Operation *, StringRef>(op)
                               .Case<arith::AddFOp, arith::AddIOp>([](auto) { return "+"; })
                               .Case<arith::SubFOp, arith::SubIOp>([](auto) { return "-"; })
                               .Case<arith::MulFOp, arith::MulIOp>([](auto) { return "*"; })
                               .Case<arith::DivFOp>([](auto) { return "/"; })
                               .Default(StringRef());
  if (symbol.empty())
    return;
  for (unsigned side = 0; side < (op->hasTrait<OpTrait::IsCommutative>() ? 2 : 1); ++side) {
    auto load = op->getOperand(side).getDefiningOp<kernel::LoadOp>();
    if (load && isPrivate(load) &&
        llvm::equal(load->getOperands(), store->getOperands().drop_front(), areSame) &&
        canMove(load, store)) {
      updates[store] = {symbol, op->getOperand(1 - side)};
      // The load leaves no text, so it appears in no statement.
      forms[load] = Form::Inline;
      return;
    }
  }
}

bool Placement::canMove(Operation *op, Operation *statement) const {
  // Only registers and integer arithmetic are cheap enough to repeat in each turn of a loop.
  const bool cheap = isTrivial(op) || isa<kernel::IndexOp, kernel::AddressOp, arith::CmpIOp>(op);
  const bool ordered = hasEffect(op) || !readsOf(op).empty();
  auto blocks = [&](Operation *other) {
    return other
        ->walk([&](Operation *inner) {
          return formOf(inner) != Form::Unused && conflicts(op, inner) ? WalkResult::interrupt()
                                                                       : WalkResult::advance();
        })
        .wasInterrupted();
  };
  for (Operation *at = statement;; at = at->getParentOp()) {
    if (isa<scf::ForOp>(at) && (!cheap || (ordered && blocks(at))))
      return false;
    for (Operation *before = at->getPrevNode(); ordered && before && before != op;
         before = before->getPrevNode())
      if (blocks(before))
        return false;
    if (at->getBlock() == op->getBlock())
      return true;
  }
}

/// Whether `op` is a short pointer into a tensor, for one access outside any further loop.
static bool isUsedAtOnce(Operation *op) {
  auto address = dyn_cast<kernel::AddressOp>(op);
  if (!address || address.getBase().getType().hasStaticShape() || !op->hasOneUse())
    return false;
  Operation *user = *op->user_begin(), *offset = address.getIndices().front().getDefiningOp();
  if (offset && wishedName(offset->getResult(0)).empty() && offset->getNumOperands() > 2)
    return false;
  return user->getParentOfType<scf::ForOp>() == op->getParentOfType<scf::ForOp>() &&
         (isa<kernel::CallOp>(user) || matchPattern(user->getOperands().back(), m_Zero()));
}

bool Placement::canInline(Operation *op, ArrayRef<Operation *> statements) const {
  const bool named = !wishedName(op->getResult(0)).empty() && !isUsedAtOnce(op);
  if (named || isa<kernel::ArrayOp, kernel::SharedOp>(op))
    return false;
  if (statements.size() > 1 && !isTrivial(op))
    return false;
  if (hasEffect(op) && (statements.empty() || skippable.contains(op) ||
                        statements.front()->getBlock() != op->getBlock()))
    return false;
  return llvm::all_of(statements, [&](Operation *statement) { return canMove(op, statement); });
}

void Placement::place(Operation *op) {
  if (auto store = dyn_cast<kernel::StoreOp>(op))
    findUpdate(store);
  if (op->getNumResults() == 0 || !isUsed(op->getResult(0)) || formOf(op) == Form::Inline)
    return;
  SmallVector<Operation *, 1> statements;
  for (OpOperand &use : op->getUses()) {
    Operation *user = use.getOwner();
    if (!isPrinted(use))
      continue;
    if (formOf(user) == Form::Inline)
      llvm::append_range(statements, hosts.lookup(user));
    else if (formOf(user) != Form::Unused)
      statements.push_back(user);
    if ((formOf(user) == Form::Inline && skippable.contains(user)) ||
        (isa<arith::SelectOp, arith::AndIOp, arith::OrIOp>(user) && use.getOperandNumber() > 0))
      skippable.insert(op);
  }
  if (!canInline(op, statements)) {
    forms[op] = Form::Declared;
    return;
  }
  forms[op] = Form::Inline;
  hosts[op] = std::move(statements);
}

void Placement::limitSize(Operation *op) {
  unsigned size = isTrivial(op) ? 0 : 1;
  for (Value operand : op->getOperands())
    size += sizes.lookup(operand.getDefiningOp());
  const bool stored = llvm::all_of(op->getUsers(), llvm::IsaPred<kernel::StoreOp>);
  if (size > kMaxExpressionSize && !stored && !hosts.lookup(op).empty() && !isTrivial(op) &&
      readsOf(op).empty())
    forms[op] = Form::Declared;
  else
    sizes[op] = size;
}

} // namespace fusec::emit
