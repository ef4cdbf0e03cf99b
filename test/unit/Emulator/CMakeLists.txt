fusec_unit_test(Emulator LINK FusecEmulator)
# Embedded, so that the program can be copied to a machine that has a GPU.
fusec_embed(EmulatorTests ${PROJECT_SOURCE_DIR}/include/fusec/device/instructions.cuh)
