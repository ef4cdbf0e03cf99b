fusec_library(FusecLowering MLIR LINK FusecLoops FusecSupport KernelDialect MLIRPass)
