fusec_library(FusecNpy LINK FusecPlan FusecSupport)
