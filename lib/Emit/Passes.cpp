#include "Emit/Passes.h"

#include "Emit/Emit.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace fusec {
namespace {

struct PrintCudaPass : PassWrapper<PrintCudaPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintCudaPass)

  PrintCudaPass() = default;
  PrintCudaPass(const PrintCudaPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "kernel-print-cuda"; }
  StringRef getDescription() const override { return "Print each kernel.program as CUDA"; }

  void runOnOperation() override {
    for (auto program : getOperation().getOps<kernel::ProgramOp>())
      llvm::outs() << (header ? printHeader(buildLaunchPlan(program)) : printCuda(program).text());
    markAllAnalysesPreserved();
  }

  Option<bool> header{*this, "header", llvm::cl::desc("Print the C header instead")};
};

} // namespace

void registerEmitPasses() { PassRegistration<PrintCudaPass>(); }

} // namespace fusec
