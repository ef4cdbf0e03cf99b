cmake_minimum_required(VERSION 3.25)
project(cpp_host LANGUAGES CXX)

find_package(fusec REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(cpp_host main.cpp)
target_compile_features(cpp_host PRIVATE cxx_std_17)
target_link_libraries(cpp_host PRIVATE fusec::fusec CUDA::cudart_static)
