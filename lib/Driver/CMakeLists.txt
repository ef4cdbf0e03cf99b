fusec_library(FusecDriver MLIR LINK FusecFrontend FusecRewrites FusecGrouping FusecTiling
  FusecLowering FusecEmit FusecInterpreter FusecRuntime MLIRPass)
