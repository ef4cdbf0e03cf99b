fusec_library(FusecJit LINK FusecDriver FusecEmulator)
