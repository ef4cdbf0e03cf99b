add_subdirectory(fusec-opt)
add_subdirectory(fusec)
