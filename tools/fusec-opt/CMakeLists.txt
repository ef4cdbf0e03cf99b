add_executable(fusec-opt fusec-opt.cpp)
target_link_libraries(fusec-opt PRIVATE FusecEmit FusecRewrites KernelDialect MLIROptLib MLIRTransforms)
