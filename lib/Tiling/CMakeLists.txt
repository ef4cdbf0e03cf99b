fusec_library(FusecTiling MLIR LINK FusecLoops MLIRPass)
