add_subdirectory(fusec-opt)
