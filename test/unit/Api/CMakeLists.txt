# These use libfusec.so as a host program would, and the GPU if there is one.
find_package(CUDAToolkit REQUIRED)
fusec_unit_test(Api LINK fusec CUDA::cudart_static)
