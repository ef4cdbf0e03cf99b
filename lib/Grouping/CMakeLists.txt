fusec_library(FusecGrouping MLIR LINK FusecLoops MLIRPass)
