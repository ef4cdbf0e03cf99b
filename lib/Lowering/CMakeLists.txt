fusec_library(FusecLowering MLIR LINK FusecLoops KernelDialect MLIRPass)
