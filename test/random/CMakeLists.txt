add_executable(fusec-batch Batch.cpp
  $<FILTER:$<TARGET_OBJECTS:fusec-tool>,EXCLUDE,/main\\.cpp>)
target_include_directories(fusec-batch PRIVATE ${PROJECT_SOURCE_DIR}/tools/fusec)
target_link_libraries(fusec-batch PRIVATE $<TARGET_PROPERTY:fusec-tool,LINK_LIBRARIES>)
add_dependencies(fusec-batch fusec-tool)
