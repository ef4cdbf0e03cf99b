cmake_minimum_required(VERSION 3.25)
project(ahead_of_time LANGUAGES CXX CUDA)

find_package(fusec REQUIRED)

add_executable(ahead_of_time main.cpp)
fusec_add_kernel(ahead_of_time row_norms.fuse)
