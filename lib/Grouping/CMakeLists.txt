fusec_library(FusecGrouping MLIR LINK FusecLoops FusecRewrites MLIRPass)
