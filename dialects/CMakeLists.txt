add_subdirectory(Fuse)
add_subdirectory(Kernel)
