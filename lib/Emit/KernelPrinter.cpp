#include "Emit/KernelPrinter.h"

#include "Emit/ExprPrinter.h"
#include "Emit/NameScope.h"
#include "Emit/SharedStruct.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace fusec::emit {
namespace {

class KernelPrinter {
public:
  KernelPrinter(kernel::FuncOp func, CodeWriter &out, Needs &needs)
      : func(func), placement(func), strides(func, placement), exprs(needs.names, strides),
        out(out), needs(needs) {}

  void print(const KernelLaunch &launch, const PlanNames::Kernel &names);

private:
  std::string parameter(BlockArgument argument, NameScope &scope);
  std::string name(Value value, StringRef fallback, NameScope &scope);
  SmallVector<Operation *> statementsOf(Region &region) const;
  bool needsBraces(Region &region) const;
  void printStatements(Region &region, const NameScope &outer);
  void printDeclaration(Operation *op, NameScope &scope);
  void printStore(kernel::StoreOp store, NameScope &scope);
  void printFor(scf::ForOp loop, const NameScope &outer);
  void printIf(scf::IfOp branch, const NameScope &scope);
  void printBody(const Twine &head, Region &region, bool braces, const NameScope &scope);

  kernel::FuncOp func;
  Placement placement;
  Strides strides;
  ExprPrinter exprs;
  CodeWriter &out;
  Needs &needs;
};

} // namespace

/// What to call a value that needs a variable and has no name.
static StringRef temporaryName(Operation *op) {
  const Type type = op->getResult(0).getType();
  if (isa<kernel::ArrayOp>(op))
    return cast<MemRefType>(type).getRank() == 0 ? "variable" : "values";
  if (isa<MemRefType>(type))
    return "at";
  if (type.isInteger(1))
    return "inside";
  if (llvm::all_of(op->getUsers(), llvm::IsaPred<scf::ForOp>))
    return "bound";
  if (type.isSignlessInteger())
    return "index";
  return type.isUnsignedInteger() ? "descriptor" : "value";
}

std::string KernelPrinter::name(Value value, StringRef fallback, NameScope &scope) {
  const StringRef wish = wishedName(value);
  std::string taken = scope.take(wish.empty() ? fallback : wish);
  exprs.bind(value, taken);
  return taken;
}

std::string KernelPrinter::parameter(BlockArgument argument, NameScope &scope) {
  auto bindings = func.getBindings().getAsRange<kernel::BindingAttr>();
  const kernel::BindingAttr binding = func.getBinding(argument);
  std::string text = name(argument, binding.getSource(), scope);
  if (!placement.isUsed(argument))
    text = "/*" + text + "*/";
  if (binding.getMap())
    return "const __grid_constant__ " + exprs.typeName(argument.getType()) + " " + text;
  if (!isa<MemRefType>(argument.getType()))
    return exprs.typeName(argument.getType()) + " " + text;
  const bool alone =
      !binding.getOrdered() && llvm::count_if(bindings, [&](kernel::BindingAttr other) {
                                 return other.getSource() == binding.getSource() &&
                                        other.getIndex() == binding.getIndex() &&
                                        (!other.getMap() || binding.getWritten());
                               }) == 1;
  return exprs.declare(argument, (alone ? "*__restrict__ " : text[0] == '/' ? "* " : "*") + text);
}

SmallVector<Operation *> KernelPrinter::statementsOf(Region &region) const {
  SmallVector<Operation *> statements;
  // A comment goes with what follows it, up to the next comment.
  SmallVector<Operation *> comments;
  for (Operation &op : region.getOps()) {
    if (isa<kernel::CommentOp>(op)) {
      if (!isa_and_nonnull<kernel::CommentOp>(op.getPrevNode()))
        comments.clear();
      comments.push_back(&op);
    }
    auto array = dyn_cast<kernel::ArrayOp>(op);
    if (placement.formOf(&op) < Form::Declared || isa<kernel::SharedOp>(op) ||
        (array && placement.initializerOf(array)))
      continue;
    llvm::append_range(statements, std::exchange(comments, {}));
    statements.push_back(&op);
  }
  return statements;
}

bool KernelPrinter::needsBraces(Region &region) const {
  const SmallVector<Operation *> statements = statementsOf(region);
  if (statements.size() != 1)
    return true;
  if (auto loop = dyn_cast<scf::ForOp>(statements.front()))
    return needsBraces(loop.getRegion());
  if (auto branch = dyn_cast<scf::IfOp>(statements.front()))
    return !statementsOf(branch.getElseRegion()).empty() || needsBraces(branch.getThenRegion());
  return false;
}

void KernelPrinter::printDeclaration(Operation *op, NameScope &scope) {
  const Value value = op->getResult(0);
  if (auto array = dyn_cast<kernel::ArrayOp>(op)) {
    const MemRefType type = array.getType();
    StringRef start = array.getZeroed() ? " = {}" : "";
    if (array.getZeroed() && type.getRank() == 0 && type.getElementType().isF32())
      start = " = 0.0f";
    else if (array.getZeroed() && type.getRank() == 0 && type.getElementType().isIntOrFloat())
      start = " = 0";
    out.line(exprs.declare(value, name(value, temporaryName(op), scope)) + start + ";");
    return;
  }
  const Expr definition = exprs.define(op);
  const std::string variable = name(value, temporaryName(op), scope);
  std::string head;
  if (auto type = dyn_cast<MemRefType>(value.getType()))
    head = exprs.declare(value, (type.hasStaticShape() ? "&" : "*") + variable);
  else if (isa<arith::ConstantOp>(op) && !StringRef(definition.text).ends_with(")"))
    head = "constexpr " + exprs.typeName(value.getType()) + " " + variable;
  else
    head = "const " + exprs.typeName(value.getType()) + " " + variable;
  out.line(head + " = " + definition.text + ";");
}

void KernelPrinter::printStore(kernel::StoreOp store, NameScope &scope) {
  if (std::optional<Update> update = placement.asUpdate(store)) {
    out.line(exprs.element(store.getBase(), store.getIndices()).text + " " + update->op + "= " +
             exprs.print(update->operand).text + ";");
    return;
  }
  const Expr value = exprs.convert(exprs.print(store.getValue()), store.getValue().getType(),
                                   store.getBase().getType().getElementType());
  auto array = store.getBase().getDefiningOp<kernel::ArrayOp>();
  const std::string target = array && placement.initializerOf(array) == store
                                 ? exprs.declare(array, name(array, temporaryName(array), scope))
                                 : exprs.element(store.getBase(), store.getIndices()).text;
  out.line(target + " = " + value.text + ";");
}

void KernelPrinter::printBody(const Twine &head, Region &region, bool braces,
                              const NameScope &scope) {
  out.line(head + (braces ? " {" : ""));
  out.indent();
  printStatements(region, scope);
  out.outdent();
}

void KernelPrinter::printFor(scf::ForOp loop, const NameScope &outer) {
  NameScope scope(&outer);
  const Value counter = loop.getInductionVar();
  StringRef wish = "i";
  if (auto named = dyn_cast<NameLoc>(loop.getLoc()))
    wish = named.getName();
  else if (!wishedName(counter).empty())
    wish = wishedName(counter);
  else
    for (StringRef letter : {"l", "k", "j", "i"})
      wish = scope.isFree(letter) ? letter : wish;
  const std::string variable = scope.take(wish);
  exprs.bind(counter, variable);

  const Expr step = exprs.print(loop.getStep());
  const bool braces = needsBraces(loop.getRegion());
  out.directive(loop->hasAttr(kernel::kUnrollAttrName) ? "#pragma unroll" : "#pragma unroll 1");
  printBody(formatv("for ({0} {1} = {2}; {3}; {4})", exprs.typeName(counter.getType()), variable,
                    exprs.print(loop.getLowerBound()).text,
                    compare(exprs.print(counter), "<", exprs.print(loop.getUpperBound())).text,
                    step.literal == 1 ? "++" + variable : variable + " += " + step.text),
            loop.getRegion(), braces, scope);
  if (braces)
    out.line("}");
}

void KernelPrinter::printIf(scf::IfOp branch, const NameScope &scope) {
  // The arms of `if`, `else if` and `else`, which have braces together or not at all.
  SmallVector<std::pair<std::string, Region *>> arms;
  for (Region *rest = nullptr; branch;) {
    Expr condition = exprs.print(branch.getCondition());
    Region *taken = &branch.getThenRegion();
    rest = &branch.getElseRegion();
    if (statementsOf(*taken).empty()) {
      condition = prefix("!", condition);
      std::swap(taken, rest);
    }
    arms.emplace_back((arms.empty() ? "if (" : "else if (") + condition.text + ")", taken);
    const SmallVector<Operation *> others = statementsOf(*rest);
    branch = others.size() == 1 ? dyn_cast<scf::IfOp>(others.front()) : nullptr;
    if (!branch && !others.empty())
      arms.emplace_back("else", rest);
  }
  const bool braces = llvm::any_of(llvm::make_second_range(arms), [&](Region *arm) {
    // Without braces, an `else` could fall to an inner `if`.
    return needsBraces(*arm) || (arms.size() > 1 && statementsOf(*arm).front()->getNumRegions());
  });
  for (auto [i, arm] : llvm::enumerate(arms))
    printBody((braces && i > 0 ? "} " : "") + arm.first, *arm.second, braces, scope);
  if (braces)
    out.line("}");
}

void KernelPrinter::printStatements(Region &region, const NameScope &outer) {
  NameScope scope(&outer);
  for (Operation *op : statementsOf(region)) {
    if (auto wgmma = dyn_cast<kernel::WgmmaOp>(op))
      needs.wgmmas.push_back(wgmma);
    if (placement.formOf(op) == Form::Declared) {
      printDeclaration(op, scope);
      continue;
    }
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](kernel::CommentOp comment) {
          if (!isa_and_nonnull<kernel::CommentOp>(op->getPrevNode()))
            out.blank();
          out.comment(comment.getText());
        })
        .Case([&](kernel::StoreOp store) { printStore(store, scope); })
        .Case([&](kernel::BreakOp) { out.line("break;"); })
        .Case([&](scf::ForOp loop) { printFor(loop, scope); })
        .Case([&](scf::IfOp branch) { printIf(branch, scope); })
        .Default([&](Operation *) { out.line(exprs.define(op).text + ";"); });
  }
}

void KernelPrinter::print(const KernelLaunch &launch, const PlanNames::Kernel &names) {
  NameScope scope;
  scope.reserve("awaitEarlierKernels");
  bool hasWgmma = false;
  func.walk([&](Operation *op) {
    hasWgmma |= isa<kernel::WgmmaOp>(op);
    for (StringRef callee : ExprPrinter::calleesOf(op))
      scope.reserve(callee);
  });
  SmallVector<std::string> parameters;
  for (BlockArgument argument : func.getBody()->getArguments())
    parameters.push_back(parameter(argument, scope));

  out.line(formatv("constexpr int {0} = {1};", names.threads, launch.threads));
  out.blank();
  if (!func.getSummary().empty())
    out.comment(func.getSummary());
  if (launch.hasVariants()) {
    out.comment("The launcher sets kAligned where the caller's tensors allow wide accesses.");
    out.line("template <bool kAligned>");
  }
  std::string qualifiers = formatv("__global__ void __launch_bounds__({0}{1})", names.threads,
                                   func.getResidency() > 1 || func.getMaxBlocks()
                                       ? ", " + std::to_string(func.getResidency())
                                       : "");
  if (launch.cluster > 1)
    qualifiers += formatv(" __cluster_dims__({0}, 1, 1)", launch.cluster);
  out.line(qualifiers);
  out.open(launch.name + "(" + llvm::join(parameters, ", ") + ")");
  for (BlockArgument argument : func.getBody()->getArguments())
    strides.declare(argument, exprs.print(argument).text, scope, out);
  out.blank();
  if (printSharedStruct(func, exprs, scope, out))
    needs.names.insert("sharedMemory");
  if (hasWgmma) {
    needs.names.insert("requireWgmma");
    out.line("requireWgmma();");
  }
  needs.names.insert("awaitEarlierKernels");
  out.line("awaitEarlierKernels();");
  printStatements(func.getRegion(), scope);
  out.close();
  out.blank();
}

void printKernel(kernel::FuncOp func, const KernelLaunch &launch, const PlanNames::Kernel &names,
                 CodeWriter &out, Needs &needs) {
  KernelPrinter(func, out, needs).print(launch, names);
}

} // namespace fusec::emit
