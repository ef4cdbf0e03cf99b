// RUN: fusec-opt %s --kernel-print-cuda -o /dev/null > %t.cu
// RUN: FileCheck %s --match-full-lines < %t.cu
// RUN: %if nvcc %{ nvcc -Werror all-warnings -arch=sm_90 -ptx %t.cu -o %t.ptx %}

#f = #kernel.binding<source = "param", index = 0>
#n = #kernel.binding<source = "dim", index = 0>
#out = #kernel.binding<source = "result", index = 0, written = true>

kernel.program "expressions" f32 #fuse.signature<
    dims [<name = "N", usual = 8>]
    params [<name = "a", type = !fuse.tensor<[], f32>, by_value = true>]
    results [<name = "out", type = !fuse.tensor<[s0], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {

  // CHECK-LABEL: floats(float a, float b, float *__restrict__ out) {
  kernel.func "floats" attributes {summary = "", bindings = [#f, #f, #out],
                                   blocks = #kernel.size<1>, threads = 1} {
  ^bb0(%a: f32 loc("a"), %b: f32 loc("b"), %out: memref<?xf32> loc("out")):
    %c0 = arith.constant 0 : i32
    // Floats do not associate, so only the parentheses on the left go.
    // CHECK-NEXT: awaitEarlierKernels();
    // CHECK-NEXT: out[0] = a + b + (a + a * b);
    %0 = arith.addf %a, %b : f32
    %1 = arith.mulf %a, %b : f32
    %2 = arith.addf %a, %1 : f32
    %3 = arith.addf %0, %2 : f32
    kernel.store %3, %out[%c0] : f32, memref<?xf32>, i32
    // CHECK-NEXT: out[0] = (a - b) / -(-a);
    %4 = arith.subf %a, %b : f32
    %5 = arith.negf %a : f32
    %6 = arith.negf %5 : f32
    %7 = arith.divf %4, %6 : f32
    kernel.store %7, %out[%c0] : f32, memref<?xf32>, i32
    // CHECK-NEXT: constexpr float kTenth = 0.1f;
    // CHECK-NEXT: out[0] = fmaf(kTenth, 1e-5f, a - 2.0f);
    %tenth = arith.constant 0.1 : f32 loc("kTenth")
    %small = arith.constant 1.0e-5 : f32
    %minusTwo = arith.constant -2.0 : f32
    %8 = arith.addf %a, %minusTwo : f32
    %9 = kernel.apply "fmaf"(%tenth, %small, %8) : (f32, f32, f32) -> f32
    kernel.store %9, %out[%c0] : f32, memref<?xf32>, i32
    // CHECK-NEXT: const float kLeast = -infinity();
    // CHECK-NEXT: out[0] = fmaf(kLeast, notANumber(), a * infinity());
    %least = arith.constant 0xFF800000 : f32 loc("kLeast")
    %nan = arith.constant 0x7FC00000 : f32
    %zero = arith.constant 0.0 : f32
    %10 = arith.divf %a, %zero : f32
    %11 = kernel.apply "fmaf"(%least, %nan, %10) : (f32, f32, f32) -> f32
    kernel.store %11, %out[%c0] : f32, memref<?xf32>, i32
  }

  // CHECK-LABEL: indices(long long N, float *__restrict__ out) {
  kernel.func "indices" attributes {summary = "", bindings = [#n, #out],
                                    blocks = #kernel.size<1>, threads = 1} {
  ^bb0(%N: i64 loc("N"), %out: memref<?xf32> loc("out")):
    %one = arith.constant 1.0 : f32
    // CHECK-NEXT: awaitEarlierKernels();
    // CHECK-NEXT: const int t = threadIdx.x;
    %t = kernel.builtin "threadIdx.x" loc("t")
    %block = kernel.builtin "blockIdx.x"
    // CHECK-NEXT: out[8 * (t / 4) + 2 * (t % 4) - 1] = 1.0f;
    %0 = kernel.index affine_map<(d0) -> ((d0 floordiv 4) * 8 + (d0 mod 4) * 2 - 1)>(%t)
        : (i32) -> i32
    kernel.store %one, %out[%0] : f32, memref<?xf32>, i32
    // CHECK-NEXT: out[(t + 7) / 8 - 3 * t] = 1.0f;
    %1 = kernel.index affine_map<(d0) -> (d0 * -3 + d0 ceildiv 8)>(%t) : (i32) -> i32
    kernel.store %one, %out[%1] : f32, memref<?xf32>, i32
    // Nothing is multiplied or added in 32 bits on the way to 64.
    // CHECK-NEXT: out[4096LL * blockIdx.x + t] = 1.0f;
    %2 = kernel.index affine_map<(d0, d1) -> (d0 * 4096 + d1)>(%block, %t) : (i32, i32) -> i64
    kernel.store %one, %out[%2] : f32, memref<?xf32>, i64
    // CHECK-NEXT: out[static_cast<long long>(t) * t + N] = 1.0f;
    %wide = arith.extsi %t : i32 to i64
    %square = arith.muli %wide, %wide : i64
    %3 = arith.addi %square, %N : i64
    kernel.store %one, %out[%3] : f32, memref<?xf32>, i64
    // CHECK-NEXT: out[static_cast<int>(N % 128 + t)] = 1.0f;
    %4 = kernel.index affine_map<(d0, d1) -> (d0 mod 128 + d1)>(%N, %t) : (i64, i32) -> i32
    kernel.store %one, %out[%4] : f32, memref<?xf32>, i32
    // blockIdx.x is unsigned, and would wrap.
    // CHECK-NEXT: out[static_cast<int>(blockIdx.x) - 1] = 1.0f;
    %5 = kernel.index affine_map<(d0) -> (d0 - 1)>(%block) : (i32) -> i32
    kernel.store %one, %out[%5] : f32, memref<?xf32>, i32
    // An operand that the map ignores is not declared.
    // CHECK-NEXT: out[min(N, 16LL)] = 1.0f;
    %ignored = kernel.builtin "gridDim.x" loc("ignored")
    %6 = kernel.index affine_map<(d0, d1) -> (d1)>(%ignored, %N) : (i32, i64) -> i64
    %c16 = arith.constant 16 : i64
    %7 = arith.minsi %6, %c16 : i64
    kernel.store %one, %out[%7] : f32, memref<?xf32>, i64
    // CHECK-NEXT: out[t ^ 5] = (blockIdx.x < 5 && !(t == 5)) || t >= N ? static_cast<float>(N) : 1.0f;
    %c5 = arith.constant 5 : i32
    %true = arith.constant true
    %below = arith.cmpi slt, %block, %c5 : i32
    %equal = arith.cmpi eq, %t, %c5 : i32
    %unequal = arith.xori %equal, %true : i1
    %both = arith.andi %below, %unequal : i1
    %past = arith.cmpi sge, %wide, %N : i64
    %either = arith.ori %both, %past : i1
    %count = arith.sitofp %N : i64 to f32
    %chosen = arith.select %either, %count, %one : f32
    %8 = arith.xori %t, %c5 : i32
    kernel.store %chosen, %out[%8] : f32, memref<?xf32>, i32
  }
}
