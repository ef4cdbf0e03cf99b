# Each folder is one library. The architecture page gives the order of their dependencies.
file(GLOB manifests CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(manifest IN LISTS manifests)
  cmake_path(GET manifest PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
