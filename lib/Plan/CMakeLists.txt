fusec_library(FusecPlan)
fusec_embed(FusecPlan GlobalNames.txt ReservedWords.txt)
