#include "Emit/Strides.h"

#include "Emit/SizePrinter.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace fusec::emit {
namespace {

/// `weight * rest`.
struct Term {
  int64_t weight;
  Size rest;
};

} // namespace

static Size number(int64_t value) { return {Size::Kind::Constant, value}; }

/// Those that vary.
static SmallVector<Term> termsOf(const Size &size) {
  if (size.kind == Size::Kind::Constant)
    return {};
  if (size.kind == Size::Kind::Mul && size.operands[1].kind == Size::Kind::Constant)
    return {{size.operands[1].value, size.operands[0]}};
  if (size.kind != Size::Kind::Add)
    return {{1, size}};
  SmallVector<Term> terms = termsOf(size.operands[0]);
  terms.append(termsOf(size.operands[1]));
  return terms;
}

static int64_t constantOf(const Size &size) {
  if (size.kind == Size::Kind::Add)
    return constantOf(size.operands[0]) + constantOf(size.operands[1]);
  return size.kind == Size::Kind::Constant ? size.value : 0;
}

/// The kernel's argument that `use` is an offset into, if it is one.
static BlockArgument indexedBy(OpOperand &use) {
  Operation *user = use.getOwner();
  if (!isa<kernel::LoadOp, kernel::StoreOp, kernel::AddressOp>(user))
    return nullptr;
  const unsigned base = isa<kernel::StoreOp>(user) ? 1 : 0;
  return use.getOperandNumber() > base
             ? dyn_cast<BlockArgument>(kernel::rootOf(user->getOperand(base)))
             : nullptr;
}

Strides::Strides(kernel::FuncOp func, const Placement &placement) : func(func) {
  func.walk([&](kernel::IndexOp op) {
    if (placement.formOf(op) != Form::Inline || !placement.isUsed(op))
      return;
    const auto users = llvm::map_to_vector(op->getUses(), indexedBy);
    if (!users.front() || !llvm::all_equal(users))
      return;
    offsets[op] = users.front();
    Tensor &tensor = tensorOf(users.front());
    for (const Term &term : termsOf(toSize(op.getMap().getResult(0), op.getMap().getNumDims()))) {
      if (const size_t index = strideOf(tensor, term.weight); index < tensor.strides.size()) {
        tensor.strides[index].used = true;
        tensor.strides[index].narrow |= !isWide(op);
      }
    }
  });
}

Strides::Tensor &Strides::tensorOf(BlockArgument argument) {
  auto [entry, isNew] = tensors.try_emplace(argument);
  Tensor &tensor = entry->second;
  if (!isNew)
    return tensor;
  auto program = func->getParentOfType<kernel::ProgramOp>();
  const kernel::BindingAttr binding = func.getBinding(argument);
  const int64_t index = binding.getIndex();
  const fuse::SignatureAttr signature = program.getSignature();
  const fuse::TensorType type =
      binding.getSource() == "buffer"
          ? cast<kernel::BufferAttr>(program.getBuffers()[index]).getType()
          : (binding.getSource() == "param" ? signature.getParams() : signature.getResults())[index]
                .getType();
  for (AffineExpr extent : type.getShape())
    tensor.shape.push_back(toSize(extent));

  int64_t stride = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0 && stride > 0;) {
    const bool fixed = tensor.shape[axis].kind == Size::Kind::Constant;
    if (stride > 1 && (!fixed || tensor.shape[axis].value > 1))
      tensor.strides.insert(tensor.strides.begin(), {axis, stride});
    stride *= fixed ? tensor.shape[axis].value : 0;
  }
  return tensor;
}

size_t Strides::strideOf(const Tensor &tensor, int64_t weight) {
  const auto divides = [&](const Stride &stride) { return weight && weight % stride.value == 0; };
  return llvm::find_if(tensor.strides, divides) - tensor.strides.begin();
}

void Strides::declare(BlockArgument argument, StringRef name, NameScope &scope, CodeWriter &out) {
  const auto found = tensors.find(argument);
  if (found == tensors.end())
    return;
  Tensor &tensor = found->second;
  const auto dims =
      llvm::map_to_vector(func->getParentOfType<kernel::ProgramOp>().getSignature().getDims(),
                          [](fuse::OpenDimAttr dim) { return toIdentifier(dim.getName()); });
  const auto extents = llvm::map_to_vector(
      tensor.shape, [&](const Size &extent) { return printSize(extent, dims).text; });
  const std::string stem = "k" + llvm::convertToCamelFromSnakeCase(name, /*capitalizeFirst=*/true);

  bool first = true;
  for (Stride &stride : tensor.strides) {
    if (!stride.used)
      continue;
    if (std::exchange(first, false))
      out.comment(formatv("{0} lies in memory as [{1}].", name, llvm::join(extents, ", ")));
    stride.name = {scope.take(formatv("{0}Stride{1}", stem, stride.axis).str()),
                   Precedence::Primary, stride.narrow ? Width::Int : Width::Long};
    SmallVector<std::string> factors(llvm::drop_begin(extents, stride.axis + 1));
    llvm::erase(factors, "1");
    if (stride.value > INT32_MAX)
      factors.front() += "LL";
    out.line(formatv("constexpr {0} {1} = {2};", stride.narrow ? "int" : "long long",
                     stride.name.text, llvm::join(factors, " * ")));
  }
}

void Strides::factor(kernel::IndexOp op, Size &size, SmallVectorImpl<Expr> &inputs) const {
  const Value argument = offsets.lookup(op);
  if (!argument)
    return;
  const Tensor &tensor = tensors.at(argument);
  const auto add = [](std::optional<Size> &sum, Size term) {
    sum = sum ? Size{Size::Kind::Add, 0, {*sum, std::move(term)}} : term;
  };
  // What moves along each axis; the last is what moves by single elements.
  SmallVector<std::optional<Size>> parts(tensor.strides.size() + 1);
  for (const Term &term : termsOf(size)) {
    const size_t index = strideOf(tensor, term.weight);
    const int64_t unit = index < tensor.strides.size() ? tensor.strides[index].value : 1;
    add(parts[index], {Size::Kind::Mul, 0, {term.rest, number(term.weight / unit)}});
  }
  std::optional<Size> sum;
  int64_t constant = constantOf(size);
  for (auto [part, stride] : llvm::zip(parts, tensor.strides)) {
    if (!part)
      continue;
    // Padding shifts each axis a little, either way, so the nearest multiple is the likely one.
    const int64_t shift = (constant + (constant < 0 ? -1 : 1) * (stride.value / 2)) / stride.value;
    constant -= shift * stride.value;
    if (shift != 0)
      add(part, number(shift));
    add(sum, {Size::Kind::Mul, 0, {*part, {Size::Kind::Dim, std::ssize(inputs)}}});
    inputs.push_back(stride.name);
  }
  if (parts.back())
    add(sum, *parts.back());
  add(sum, number(constant));
  size = *sum;
}

} // namespace fusec::emit
