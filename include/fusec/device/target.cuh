// What emitted code needs in place of the toolkit's headers.

__device__ inline float infinity() { return __uint_as_float(0x7f800000u); }

__device__ inline float notANumber() { return __uint_as_float(0x7fffffffu); }

// Only sm_90a has wgmma, but `nvcc -arch=sm_90a` also writes PTX for other GPUs. In that PTX, a
// kernel ends here.
__device__ inline void requireWgmma() {
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
  __trap();
  __builtin_unreachable();
#endif
}
