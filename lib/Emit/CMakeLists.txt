fusec_library(FusecEmit MLIR LINK FusecPlan KernelDialect MLIRPass)

# DeviceFiles.inc lists the name and the text of each file of the device library.
file(GLOB device_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/fusec/device/*.cuh)
fusec_embed(FusecEmit ${device_files} LauncherHelpers.cuh)
set(entries "")
foreach(file IN LISTS device_files)
  cmake_path(GET file FILENAME name)
  string(APPEND entries "{\"${name}\",\n#include \"Emit/${name}.inc\"\n},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/Emit/DeviceFiles.inc CONTENT "${entries}")
