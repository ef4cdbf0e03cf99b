# The Python package: a binding of the C API, with the library and the program beside it.
#
# Within the project this also makes build/python, which serves as a PYTHONPATH. On its own it
# builds only the binding, against an installed fusec.
cmake_minimum_required(VERSION 3.25)
project(fusec-python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(fusec REQUIRED CONFIG)
  set(program fusec::tool)
else()
  set(program fusec-tool)
endif()

# Plain `python3` is also the one that scripts/test runs.
set(Python_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  file(GLOB by_scripts ${PROJECT_SOURCE_DIR}/../build/venv/lib/python3*/site-packages)
  find_package(nanobind 3.1 CONFIG QUIET HINTS ${Python_SITELIB} ${by_scripts})
endif()
if(NOT nanobind_FOUND)
  set(needs "needs the headers of Python 3.11 or later, and nanobind 3.1 or later")
  if(PROJECT_IS_TOP_LEVEL OR SKBUILD)
    message(FATAL_ERROR "The Python package ${needs}")
  endif()
  message(STATUS "Leaving out the Python package, which ${needs}")
  return()
endif()

# nanobind uses the stable ABI if this exists. On Linux it links nothing, and CMake 3.25 lacks it.
add_library(Python::SABIModule INTERFACE IMPORTED)

set(package ${PROJECT_BINARY_DIR}/fusec)
file(GLOB binding CONFIGURE_DEPENDS native/*)
nanobind_add_module(fusec-python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN fusec
  ${binding})
target_compile_features(fusec-python PRIVATE cxx_std_20)
target_compile_options(fusec-python PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(fusec-python PRIVATE fusec::fusec)
set_target_properties(fusec-python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib)

set(wheel_only COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS fusec-python LIBRARY DESTINATION fusec ${wheel_only})
if(PROJECT_IS_TOP_LEVEL)
  install(IMPORTED_RUNTIME_ARTIFACTS fusec::fusec LIBRARY DESTINATION fusec/lib ${wheel_only})
  install(IMPORTED_RUNTIME_ARTIFACTS ${program} RUNTIME DESTINATION fusec/bin ${wheel_only})
  return()
endif()
install(TARGETS fusec LIBRARY DESTINATION fusec/lib ${wheel_only})
install(TARGETS ${program} RUNTIME DESTINATION fusec/bin ${wheel_only})
add_dependencies(fusec-python ${program})

if(Python_VERSION VERSION_LESS 3.12 AND NOT SKBUILD)
  include(LaterPythons)
endif()

# The sources are linked, so that an edit needs no build.
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/fusec fusec/*.py*)
foreach(source IN LISTS sources ITEMS py.typed pytorch)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/fusec/${source} ${package}/${source} SYMBOLIC)
endforeach()

# PyTorch finds the backend in a distribution's metadata.
set(metadata ${PROJECT_BINARY_DIR}/fusec-${fusec_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: fusec\nVersion: ${fusec_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\nfusec = fusec.pytorch.backend:compile_graph\n")
