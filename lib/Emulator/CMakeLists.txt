set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED CONFIG COMPONENTS context)

fusec_library(FusecEmulator LINK FusecPlan FusecSupport Boost::context ${CMAKE_DL_LIBS})
fusec_embed(FusecEmulator Bridge.h guest/builtins.cuh guest/wrappers.cuh guest/toolkit.cuh)

# These run for every emulated instruction, so a debug build optimises them too.
set_source_files_properties(Barriers.cpp Copies.cpp DotProducts.cpp Scheduler.cpp TensorCores.cpp
  PROPERTIES COMPILE_OPTIONS -O2)
