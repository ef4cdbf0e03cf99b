# scripts/fuzz builds these with the `fuzz` preset, which instruments the libraries too.
function(fusec_fuzzer name source)
  add_executable(fuzz-${name} ${source} Sanitizers.cpp)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

fusec_fuzzer(spec Spec.cpp FusecFrontend)
fusec_fuzzer(npy Npy.cpp FusecNpy)
fusec_fuzzer(tuning Tuning.cpp FuseDialect FusecSupport)
# The rest of the driver would bring the whole compiler along.
target_sources(fuzz-tuning PRIVATE ${PROJECT_SOURCE_DIR}/lib/Driver/TuningFile.cpp)
