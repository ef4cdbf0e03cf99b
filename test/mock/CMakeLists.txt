# build/test/mock/libcuda.so.1 stands in for the driver where it is linked or on LD_LIBRARY_PATH.
find_package(CUDAToolkit REQUIRED)

add_library(MockDriver SHARED Driver.cpp)
target_include_directories(MockDriver PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(MockDriver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(MockDriver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
