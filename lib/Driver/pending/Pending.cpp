// Lets the command build while stages of the pipeline are missing. Each says so when it is reached.
#include "Tiling/Explain.h"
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
} // namespace fusec
