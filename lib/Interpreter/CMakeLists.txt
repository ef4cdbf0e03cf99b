fusec_library(FusecInterpreter MLIR LINK FuseDialect FusecPlan FusecScalar)
