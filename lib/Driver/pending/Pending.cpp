// Lets the command build while stages of the pipeline are missing. Each says so when it is reached.
#include "Emit/Emit.h"
#include "Frontend/Declaration.h"
#include "Frontend/Frontend.h"
#include "Tiling/Passes.h"

#include "mlir/Pass/Pass.h"

namespace fusec {
namespace {
struct Missing : mlir::PassWrapper<Missing, mlir::OperationPass<mlir::ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Missing)
  void runOnOperation() override {
    getOperation().emitError("a stage of the pipeline is not in this build");
    signalPassFailure();
  }
};
} // namespace

#ifdef FUSEC_NO_Rewrites
std::unique_ptr<mlir::Pass> createSimplifyPass(bool) {
  struct Nothing : mlir::PassWrapper<Nothing, mlir::OperationPass<mlir::ModuleOp>> {
    MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Nothing)
    void runOnOperation() override {}
  };
  return std::make_unique<Nothing>();
}
#endif
#ifdef FUSEC_NO_Grouping
std::unique_ptr<mlir::Pass> createFormGroupsPass() { return std::make_unique<Missing>(); }
#endif
#ifdef FUSEC_NO_Tiling
std::unique_ptr<mlir::Pass> createTilePass(TileOptions) { return std::make_unique<Missing>(); }
std::string explain(mlir::ModuleOp) { return ""; }
#endif
#ifdef FUSEC_NO_Lowering
std::unique_ptr<mlir::Pass> createLowerPass() { return std::make_unique<Missing>(); }
#endif
#ifdef FUSEC_NO_DECLARE
llvm::Expected<Declaration> declare(llvm::StringRef bytes, llvm::StringRef fileName,
                                    const FrontendOptions &options) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<fuse::FuseDialect>();
  auto module = translate(bytes, fileName, options, context);
  if (!module)
    return module.takeError();
  fuse::ProgramOp program = *(*module)->getOps<fuse::ProgramOp>().begin();
  Signature signature = buildSignature(program.getName(), program.getSignature());
  Declaration result{signature.name};
  for (const Port &port : signature.params) {
    DeclaredParam param{port.name,    port.element,      port.mut,
                        port.byValue, port.channelsLast, port.leading};
    for (const Size &size : llvm::drop_begin(port.shape, port.leading))
      param.axes.push_back(size.kind == Size::Kind::Dim ? signature.dims[size.value].name : "");
    if (port.channelsLast)
      std::rotate(param.axes.begin() + 1, param.axes.end() - 1, param.axes.end());
    result.params.push_back(param);
  }
  return result;
}
#endif
} // namespace fusec
