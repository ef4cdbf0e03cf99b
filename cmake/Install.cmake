# What `cmake --install` gives. The component `runtime` is the command and the library alone.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fusec)
set_target_properties(fusec-tool PROPERTIES EXPORT_NAME tool)
install(TARGETS fusec fusec-tool EXPORT fusecTargets
  RUNTIME COMPONENT runtime
  LIBRARY COMPONENT runtime
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS fusec-opt COMPONENT development)
install(FILES include/fusec/dlpack.h include/fusec/fusec.h include/fusec/fusec.hpp
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fusec COMPONENT development)
install(FILES LICENSE TYPE DOC COMPONENT development)

write_basic_package_version_file(fusecConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT fusecTargets NAMESPACE fusec:: DESTINATION ${package} COMPONENT development)
install(FILES cmake/fusecConfig.cmake ${PROJECT_BINARY_DIR}/fusecConfigVersion.cmake
  DESTINATION ${package} COMPONENT development)

# With -Dfusec_DIR, the build folder serves as a package too.
export(EXPORT fusecTargets NAMESPACE fusec:: FILE fusecTargets.cmake)
configure_file(cmake/fusecConfig.cmake fusecConfig.cmake COPYONLY)
