// Any bytes either become a valid program or get diagnostics.

#include "Frontend/Frontend.h"
#include "Fuzzing.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"

using namespace fusec;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const llvm::StringRef bytes = llvm::toStringRef({data, size});
  llvm::Expected<Declaration> declaration = declare(bytes, "fuzz.fuse", {});
  if (refused(declaration))
    return 0;

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<fuse::FuseDialect>();
  auto module = translate(bytes, "fuzz.fuse", {}, context);
  if (!refused(module))
    require(succeeded(mlir::verify(**module)), "an accepted spec gives valid IR");
  return 0;
}
