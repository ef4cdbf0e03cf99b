#include "Gradients/Kinks.h"

#include "Fuse/Elements.h"
#include "Fuse/Marks.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {

static constexpr int64_t kMaxShallowTerms = 200;

static bool fillsNoInstruction(ContractOp product, ProgramOp program) {
  const auto lengths = llvm::map_to_vector(product.getAxes(), [&](int64_t axis) {
    return program.getUsual(product.getTermShape()[axis]);
  });
  const int64_t terms = llvm::product_of(lengths);
  return lengths.size() > 1 &&
         (terms <= kMaxShallowTerms || (isBatched(product) && terms % 4 != 0)) &&
         product.getLhs().getType().getElementType().isF32();
}

void keepFloat32BeforeJumps(ProgramOp program, ArrayRef<ContractOp> products) {
  if (program.getPrecision() != Precision::TF32)
    return;
  DenseSet<Value> seen;
  for (Operation &op : llvm::reverse(*program.getBody())) {
    auto map = dyn_cast<MapOp>(op);
    const bool jumps = map && (map.getScalarFunction().jumps || map.getFunction() == "order");
    if (!isa<ContractOp>(op) &&
        (jumps || llvm::any_of(op.getResults(), [&](Value one) { return seen.contains(one); })))
      seen.insert_range(op.getOperands());
  }
  for (ContractOp product : products)
    if (seen.contains(product) && fillsNoInstruction(product, program))
      product->setAttr(kKeepsFloat32, UnitAttr::get(program.getContext()));
}

} // namespace fusec::gradients
