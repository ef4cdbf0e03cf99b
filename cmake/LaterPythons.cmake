# A module for Python 3.11 serves no other version. Given a later Python, build/python also gets
# one in the stable ABI, which serves all from 3.12 on. -DFUSEC_LATER_PYTHON=PATH names it.

function(fusec_has_headers result python)
  execute_process(RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET COMMAND ${python} -c
    "import sysconfig; open(sysconfig.get_path('include') + '/Python.h')")
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

file(GLOB by_pyenv $ENV{PYENV_ROOT}/versions/*/bin $ENV{HOME}/.pyenv/versions/*/bin)
find_program(FUSEC_LATER_PYTHON NAMES python3.12 python3.13 python3.14 HINTS ${by_pyenv}
  VALIDATOR fusec_has_headers)
if(NOT FUSEC_LATER_PYTHON)
  return()
endif()

# One configuration can find only one Python.
set(later ${PROJECT_BINARY_DIR}/later)
add_custom_command(OUTPUT ${package}/_native.abi3.so
  DEPENDS ${binding} CMakeLists.txt ${fusec_SOURCE_DIR}/include/fusec/fusec.h
  COMMENT "Binding for Python 3.12 and later"
  COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${later} -G ${CMAKE_GENERATOR}
          --log-level=WARNING -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
          -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
          -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
          -DPython_EXECUTABLE=${FUSEC_LATER_PYTHON} -Dnanobind_DIR=${nanobind_DIR}
          -Dfusec_DIR=${fusec_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} --build ${later} --parallel 1
  COMMAND ${CMAKE_COMMAND} -E copy ${later}/fusec/_native.abi3.so ${package})
add_custom_target(fusec-python-later DEPENDS ${package}/_native.abi3.so)
add_dependencies(fusec-python-later fusec ${program})
add_dependencies(fusec-python fusec-python-later)
