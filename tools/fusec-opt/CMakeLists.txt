add_executable(fusec-opt fusec-opt.cpp)
target_link_libraries(fusec-opt PRIVATE KernelDialect MLIROptLib MLIRTransforms)
