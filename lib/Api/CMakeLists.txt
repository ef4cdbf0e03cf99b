add_library(fusec SHARED Api.cpp)
add_library(fusec::fusec ALIAS fusec)
target_link_libraries(fusec PRIVATE FusecJit)
target_include_directories(fusec INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(fusec PRIVATE FUSEC_VERSION="${PROJECT_VERSION}")
set_target_properties(fusec PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The build ID keys the disk cache. Loaded code outlives its handles, so the library never unloads.
target_link_options(fusec PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--build-id=sha1 LINKER:-z,nodelete LINKER:--as-needed)
