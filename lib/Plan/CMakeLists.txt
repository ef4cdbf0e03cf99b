fusec_library(FusecPlan LINK FusecScalar)
fusec_embed(FusecPlan GlobalNames.txt ReservedWords.txt)
