fusec_library(FusecFrontend MLIR LINK FuseDialect FusecPlan)
file(GLOB prelude CONFIGURE_DEPENDS prelude/*.fuse)
fusec_embed(FusecFrontend ${prelude})
