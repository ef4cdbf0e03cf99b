// Registration, and the code that TableGen writes for the kernel dialect.

#include "Kernel/Kernel.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "Kernel/KernelDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Kernel/KernelAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "Kernel/KernelOps.cpp.inc"

void fusec::kernel::KernelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Kernel/KernelAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Kernel/KernelOps.cpp.inc"
      >();
}
