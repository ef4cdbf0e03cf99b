# Run these with `lit build/test/lit`, or one of them with `lit build/test/lit/Folder/name.mlir`.
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

find_program(FUSEC_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR})
if(FUSEC_LIT)
  add_test(NAME lit COMMAND ${FUSEC_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
endif()
