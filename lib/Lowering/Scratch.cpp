#include "Lowering/Scratch.h"

#include "Fuse/Constants.h"
#include "Support/Failure.h"

using namespace mlir;

namespace fusec {

/// An attribute of a program: the positions of such parameters.
static constexpr StringLiteral kScratch = "scratch";

llvm::Error markScratch(fuse::ProgramOp program, ArrayRef<std::string> names) {
  const ArrayRef<fuse::PortAttr> params = program.getSignature().getParams();
  SmallVector<int64_t> positions;
  for (const std::string &name : names) {
    const auto *port =
        llvm::find_if(params, [&](fuse::PortAttr one) { return one.getName() == name; });
    if (port == params.end())
      return fail(Fault::Input, "{0} has no parameter '{1}' to use as scratch", program.getName(),
                  name);
    positions.push_back(port - params.begin());
    if (port->getMut() || port->getByValue() ||
        llvm::is_contained(fuse::constantPositions(program), positions.back()))
      return fail(Fault::Input, "'{0}' cannot be scratch, since it is {1}", name,
                  port->getMut()       ? "mut"
                  : port->getByValue() ? "a number"
                                       : "const");
  }
  if (!positions.empty())
    program->setAttr(kScratch, DenseI64ArrayAttr::get(program.getContext(), positions));
  return llvm::Error::success();
}

bool isScratch(Value value) {
  auto parameter = dyn_cast<BlockArgument>(value);
  const auto positions =
      parameter ? parameter.getOwner()->getParentOp()->getAttrOfType<DenseI64ArrayAttr>(kScratch)
                : DenseI64ArrayAttr();
  return positions && llvm::is_contained(positions.asArrayRef(), parameter.getArgNumber());
}

fuse::SignatureAttr signatureWithScratch(fuse::ProgramOp program) {
  const fuse::SignatureAttr signature = program.getSignature();
  SmallVector<fuse::PortAttr> params(signature.getParams());
  for (auto [port, parameter] : llvm::zip_equal(params, program.getBody()->getArguments()))
    if (isScratch(parameter))
      port = fuse::PortAttr::get(program.getContext(), port.getName(), port.getType(), true, false,
                                 port.getChannelsLast(), port.getLeading());
  return fuse::SignatureAttr::get(program.getContext(), signature.getDims(), params,
                                  signature.getResults(), signature.getRequirements(),
                                  signature.getSeeded());
}

} // namespace fusec
