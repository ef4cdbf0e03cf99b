fusec_library(FusecScalar)
