add_executable(JitSpeed JitSpeed.cpp)
target_link_libraries(JitSpeed PRIVATE fusec FusecRuntime)
set_target_properties(JitSpeed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
