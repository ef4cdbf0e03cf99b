# The JIT on the mock driver, under ThreadSanitizer. The program has its own instrumented copy of
# the code that threads share, and the linker prefers that to the libraries'.
fusec_unit_test(Jit LINK FusecDriver FusecEmulator MockDriver)

set(lib ${PROJECT_SOURCE_DIR}/lib)
file(GLOB shared CONFIGURE_DEPENDS ${lib}/Api/*.cpp ${lib}/Jit/*.cpp ${lib}/Runtime/*.cpp)
add_library(ThreadedCode OBJECT ${shared} ${lib}/Support/Host.cpp)
target_link_libraries(ThreadedCode PRIVATE FusecRuntime)
add_dependencies(ThreadedCode FusecRuntime)
find_package(CUDAToolkit REQUIRED)
target_compile_definitions(ThreadedCode PRIVATE FUSEC_VERSION="${PROJECT_VERSION}"
  FUSEC_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
set_target_properties(ThreadedCode PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(JitTests PRIVATE ThreadedCode)
set_target_properties(JitTests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize=address")
  target_compile_options(ThreadedCode PUBLIC -fsanitize=thread -O1 -g1)
  target_link_options(JitTests PRIVATE -fsanitize=thread)
endif()
