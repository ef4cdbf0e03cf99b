# Only the toolkit's headers are used here. The driver and NVRTC are loaded at run time.
find_package(CUDAToolkit 12.0 REQUIRED)

fusec_library(FusecRuntime LINK FusecPlan FusecScalar FusecSupport ${CMAKE_DL_LIBS})
target_include_directories(FusecRuntime SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
fusec_embed(FusecRuntime copy.cuh)
set_source_files_properties(NvrtcFile.cpp PROPERTIES
  COMPILE_DEFINITIONS FUSEC_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
