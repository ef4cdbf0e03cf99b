// RUN: fusec-opt %s --kernel-print-cuda -o /dev/null > %t.cu
// RUN: FileCheck %s --match-full-lines < %t.cu
// RUN: %if nvcc %{ nvcc -Werror all-warnings -arch=sm_90 -ptx %t.cu -o %t.ptx %}

#x = #kernel.binding<source = "param", index = 0>
#out = #kernel.binding<source = "result", index = 0, written = true>
#window = affine_map<(i, j) -> (i * 640 + j * 64 + (i floordiv 2) * 32 + (j floordiv 4) floordiv 8 - 608)>
!pointer = memref<?xf32>

kernel.program "strides" f32 #fuse.signature<
    dims [<name = "N", usual = 8>] params [<name = "x", type = !fuse.tensor<[s0, 3, 20, 32], f32>>]
    results [<name = "out", type = !fuse.tensor<[s0, 1, 65536, 65536], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {

  // Only the strides in use are declared, and in 64 bits where no offset is computed in 32.
  // CHECK-LABEL: gather(const float *__restrict__ x, float *__restrict__ out) {
  // CHECK-NEXT:  // x lies in memory as [N, 3, 20, 32].
  // CHECK-NEXT:  constexpr int kXStride1 = 20 * 32;
  // CHECK-NEXT:  constexpr int kXStride2 = 32;
  // CHECK-NEXT:  // out lies in memory as [N, 1, 65536, 65536].
  // CHECK-NEXT:  constexpr long long kOutStride0 = 65536LL * 65536;
  // CHECK-EMPTY:
  kernel.func "gather" attributes {summary = "", bindings = [#x, #out], blocks = #kernel.size<1>,
                                   threads = 64} {
  ^bb0(%x: !pointer loc("x"), %out: !pointer loc("out")):
    %c0 = arith.constant 0 : i32
    %i = kernel.builtin "threadIdx.x" loc("i")
    %j = kernel.builtin "blockIdx.x" loc("j")

    // CHECK: const float v = x[(i - 1) * kXStride1 + (2 * j + i / 2 + 1) * kXStride2 + j / 32];
    %0 = kernel.index #window(%i, %j)
        : (i32, i32) -> i32
    %v = kernel.load %x[%0] : (!pointer, i32) -> f32 loc("v")

    // A pointer that serves one access needs no name.
    // CHECK-NEXT: out[j * kOutStride0 + i] = v;
    %1 = kernel.index affine_map<(i, j) -> (j * 4294967296 + i)>(%i, %j) : (i32, i32) -> i64
    %at = kernel.address %out[%1] : (!pointer, i64) -> !pointer loc("at")
    kernel.store %v, %at[%c0] : f32, !pointer, i32
  }
}
