fusec_library(FusecPlan)
