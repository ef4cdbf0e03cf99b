cmake_minimum_required(VERSION 3.25)
project(c_host LANGUAGES C)

find_package(fusec REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(c_host main.c)
target_link_libraries(c_host PRIVATE fusec::fusec CUDA::cudart_static)
