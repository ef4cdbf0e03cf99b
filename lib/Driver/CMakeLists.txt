fusec_library(FusecDriver MLIR LINK FusecFrontend FusecEmit FusecInterpreter FusecRuntime MLIRPass)

# Until every stage exists, pending/ stands in for the missing ones.
target_sources(FusecDriver PRIVATE pending/Pending.cpp)
foreach(stage Rewrites Grouping Tiling Lowering)
  if(EXISTS ${PROJECT_SOURCE_DIR}/lib/${stage}/CMakeLists.txt)
    target_link_libraries(FusecDriver PUBLIC Fusec${stage})
  else()
    set_property(SOURCE pending/Pending.cpp APPEND PROPERTY COMPILE_DEFINITIONS FUSEC_NO_${stage})
  endif()
endforeach()
