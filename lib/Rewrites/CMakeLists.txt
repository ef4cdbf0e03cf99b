fusec_library(FusecRewrites MLIR LINK FuseDialect MLIRPass MLIRTransforms)
