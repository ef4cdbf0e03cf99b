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

# fusec_precompiled_header(Name header) makes one that many targets can share.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp CONTENT "")
function(fusec_precompiled_header name header)
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp)
  target_link_libraries(${name} PRIVATE FusecOptions)
  target_precompile_headers(${name} PRIVATE ${header})
endfunction()

fusec_precompiled_header(FusecPrecompiled ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
fusec_precompiled_header(FusecPrecompiledSupport ${PROJECT_SOURCE_DIR}/cmake/PrecompiledSupport.h)

# fusec_reuse_header(target Name) gives a target such a header.
function(fusec_reuse_header target name)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    # The header was built as PIC, and is refused under PIE.
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  target_precompile_headers(${target} REUSE_FROM ${name})
endfunction()

# fusec_library(Name [MLIR] [LINK library...]) builds the folder's .cpp files. MLIR marks a
# library whose sources include MLIR headers.
function(fusec_library name)
  cmake_parse_arguments(ARG "MLIR" "" "LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC FusecOptions ${ARG_LINK})
  if(ARG_MLIR)
    fusec_reuse_header(${name} FusecPrecompiled)
  elseif(CMAKE_BUILD_TYPE STREQUAL "Release")
    # A debug build optimises some of these files, which an unoptimised header would not suit.
    fusec_reuse_header(${name} FusecPrecompiledSupport)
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
