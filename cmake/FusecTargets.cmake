# How every library and program of the project is declared.

add_library(FusecOptions INTERFACE)
target_include_directories(FusecOptions INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/dialects ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(FusecOptions SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/generated ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(FusecOptions INTERFACE
  -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
  -Wno-deprecated-declarations # libstdc++ 12 warns of its own std::stable_sort
  -ffunction-sections -fdata-sections)
target_link_options(FusecOptions INTERFACE -Wl,--gc-sections)
target_link_libraries(FusecOptions INTERFACE LLVMSupport)

# One precompiled header serves every target that includes MLIR.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp CONTENT "")
add_library(FusecPrecompiled OBJECT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp)
target_link_libraries(FusecPrecompiled PRIVATE FusecOptions)
target_precompile_headers(FusecPrecompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

# fusec_library(Name [MLIR] [LINK library...]) builds the folder's .cpp files. MLIR marks a
# library whose sources include MLIR headers.
function(fusec_library name)
  cmake_parse_arguments(ARG "MLIR" "" "LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC FusecOptions ${ARG_LINK})
  if(ARG_MLIR)
    target_precompile_headers(${name} REUSE_FROM FusecPrecompiled)
  endif()
endfunction()

# fusec_tablegen(target source.td output flag...) generates generated/<folder>/<output>.
function(fusec_tablegen target source output)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(path ${PROJECT_BINARY_DIR}/generated/${folder}/${output})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/${folder})
  file(GLOB definitions CONFIGURE_DEPENDS *.td ${PROJECT_SOURCE_DIR}/dialects/*/*.td)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path} DEPENDS ${definitions}
    COMMAND ${FUSEC_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/dialects
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed -o ${path})
  target_sources(${target} PRIVATE ${path})
endfunction()

# fusec_embed(target file...) makes each file includable as a string literal, under
# "<folder>/<file name>.inc".
function(fusec_embed target)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    set(path ${PROJECT_BINARY_DIR}/generated/${folder}/${name}.inc)
    add_custom_command(OUTPUT ${path} DEPENDS ${file}
      COMMAND ${CMAKE_COMMAND} -DINPUT=${file} -DOUTPUT=${path}
              -P ${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake)
    target_sources(${target} PRIVATE ${path})
  endforeach()
endfunction()
