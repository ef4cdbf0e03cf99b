fusec_library(FusecNpy LINK FusecRuntime)
