# Finds LLVM and MLIR 22 and makes their targets link statically, so that the tools start in
# milliseconds and the library can share a process with another LLVM.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "fusec needs LLVM and MLIR 22, found ${LLVM_PACKAGE_VERSION}")
endif()

# Distributions point their static MLIR archives at the shared libLLVM.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^MLIR")
foreach(target IN LISTS imported)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" LLVMSupport)
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()
set_property(TARGET MLIRRemarkStreamer APPEND PROPERTY INTERFACE_LINK_LIBRARIES LLVMRemarks)
# Nothing here reaches the parts of LLVMSupport that need zlib, zstd or Z3.
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES LLVMDemangle)

find_program(FUSEC_TABLEGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)
