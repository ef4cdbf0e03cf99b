#include "mlir/IR/BuiltinOps.h"
namespace fusec {
std::string explain(mlir::ModuleOp);
}
