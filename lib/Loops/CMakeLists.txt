fusec_library(FusecLoops MLIR LINK FuseDialect)
