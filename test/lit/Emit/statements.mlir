// RUN: fusec-opt %s --kernel-print-cuda -o /dev/null > %t.cu
// RUN: FileCheck %s --match-full-lines < %t.cu
// RUN: %if nvcc %{ nvcc -Werror all-warnings -arch=sm_90 -ptx %t.cu -o %t.ptx %}

#x = #kernel.binding<source = "param", index = 0>
#n = #kernel.binding<source = "dim", index = 0>
#out = #kernel.binding<source = "result", index = 0, written = true>
!pointer = memref<?xf32>

kernel.program "statements" f32 #fuse.signature<
    dims [<name = "N", usual = 8>] params [<name = "x", type = !fuse.tensor<[s0], f32>>]
    results [<name = "out", type = !fuse.tensor<[s0], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {

  // CHECK-LABEL: control(const float *__restrict__ x, float *__restrict__ out, long long N) {
  kernel.func "control" attributes {summary = "", bindings = [#x, #out, #n],
                                    blocks = #kernel.size<1>, threads = 1} {
  ^bb0(%x: !pointer loc("x"), %out: !pointer loc("out"), %N: i64 loc("N")):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %first = arith.constant 2 : i64
    %step = arith.constant 3 : i64
    // CHECK-NEXT: awaitEarlierKernels();
    // CHECK-NEXT: float sums[4] = {};
    %sums = kernel.array zeroed : memref<4xf32> loc("sums")
    // CHECK-EMPTY:
    // CHECK-NEXT: // Add up.
    // CHECK-NEXT: #pragma unroll 1
    // CHECK-NEXT: for (long long row = 2; row < N; row += 3)
    // CHECK-NEXT: #pragma unroll
    // CHECK-NEXT: for (int i = 0; i < 4; ++i)
    // CHECK-NEXT: sums[i] += x[row];
    kernel.comment "Add up."
    scf.for %row = %first to %N step %step : i64 {
      scf.for %i = %c0 to %c4 step %c1 : i32 {
        %v = kernel.load %x[%row] : (!pointer, i64) -> f32
        %old = kernel.load %sums[%i] : (memref<4xf32>, i32) -> f32
        %new = arith.addf %v, %old : f32
        kernel.store %new, %sums[%i] : f32, memref<4xf32>, i32
      } {kernel.unroll}
    } loc("row")
    // CHECK-NEXT: const int t = threadIdx.x;
    // CHECK-NEXT: const float sum = sums[1];
    %t = kernel.builtin "threadIdx.x" loc("t")
    %sum = kernel.load %sums[%c1] : (memref<4xf32>, i32) -> f32 loc("sum")
    // CHECK-NEXT: if (t == 0)
    // CHECK-NEXT: out[0] = sum;
    // CHECK-NEXT: else if (t == 1)
    // CHECK-NEXT: out[1] = sum;
    // CHECK-NEXT: else
    // CHECK-NEXT: out[4] = sum;
    %is0 = arith.cmpi eq, %t, %c0 : i32
    scf.if %is0 {
      kernel.store %sum, %out[%c0] : f32, !pointer, i32
    } else {
      %is1 = arith.cmpi eq, %t, %c1 : i32
      scf.if %is1 {
        kernel.store %sum, %out[%c1] : f32, !pointer, i32
      } else {
        kernel.store %sum, %out[%c4] : f32, !pointer, i32
      }
    }
    // The else must not fall to the inner if.
    // CHECK-NEXT: if (t < 4) {
    // CHECK-NEXT: if (!(t < 1))
    // CHECK-NEXT: out[0] = sum;
    // CHECK-NEXT: } else {
    // CHECK-NEXT: out[1] = sum;
    // CHECK-NEXT: }
    %outer = arith.cmpi slt, %t, %c4 : i32
    scf.if %outer {
      %inner = arith.cmpi slt, %t, %c1 : i32
      scf.if %inner {
      } else {
        kernel.store %sum, %out[%c0] : f32, !pointer, i32
      }
    } else {
      kernel.store %sum, %out[%c1] : f32, !pointer, i32
    }
  }

  // CHECK-LABEL: order(float *__restrict__ out) {
  kernel.func "order" attributes {summary = "", bindings = [#out], blocks = #kernel.size<1>,
                                  threads = 32} {
  ^bb0(%out: !pointer loc("out")):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    // A load does not pass a store.
    // CHECK-NEXT: awaitEarlierKernels();
    // CHECK-NEXT: const float value = out[0];
    // CHECK-NEXT: out[0] = out[1];
    // CHECK-NEXT: out[1] = value;
    %0 = kernel.load %out[%c0] : (!pointer, i32) -> f32
    %1 = kernel.load %out[%c1] : (!pointer, i32) -> f32
    kernel.store %1, %out[%c0] : f32, !pointer, i32
    kernel.store %0, %out[%c1] : f32, !pointer, i32
    // Work stays outside a loop.
    // CHECK-NEXT: const float value2 = expf(out[4]);
    // CHECK-NEXT: #pragma unroll 1
    // CHECK-NEXT: for (int i = 0; i < 4; ++i)
    // CHECK-NEXT: out[i] = value2;
    %2 = kernel.load %out[%c4] : (!pointer, i32) -> f32
    %3 = kernel.apply "expf"(%2) : (f32) -> f32
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      kernel.store %3, %out[%i] : f32, !pointer, i32
    }
    // Every lane takes part in a shuffle, whichever value it then chooses.
    // CHECK-NEXT: const float value3 = __shfl_xor_sync(0xffffffff, value2, 1);
    // CHECK-NEXT: out[0] = threadIdx.x == 0 ? value3 : value2;
    %all = arith.constant -1 : i32
    %4 = kernel.call "__shfl_xor_sync"(%all, %3, %c1) : (i32, f32, i32) -> f32
    %t = kernel.builtin "threadIdx.x"
    %is0 = arith.cmpi eq, %t, %c0 : i32
    %5 = arith.select %is0, %4, %3 : f32
    kernel.store %5, %out[%c0] : f32, !pointer, i32
    // A variable is read before a call that may change it, but a barrier cannot change it.
    // CHECK-NEXT: float kept = value2;
    // CHECK-NEXT: const float value4 = kept;
    // CHECK-NEXT: pinRegisters(kept);
    // CHECK-NEXT: __syncthreads();
    // CHECK-NEXT: out[0] = value4 * kept;
    %kept = kernel.array : memref<f32> loc("kept")
    kernel.store %3, %kept[] : f32, memref<f32>
    %before = kernel.load %kept[] : (memref<f32>) -> f32
    kernel.call "pinRegisters"(%kept) : (memref<f32>) -> ()
    %after = kernel.load %kept[] : (memref<f32>) -> f32
    kernel.call "__syncthreads"() : () -> ()
    %6 = arith.mulf %before, %after : f32
    kernel.store %6, %out[%c0] : f32, !pointer, i32
  }

  // CHECK-LABEL: unused(const float * /*x*/, const float *x2, float *__restrict__ out) {
  // CHECK-NEXT: awaitEarlierKernels();
  // CHECK-NEXT: out[0] = x2[0];
  // CHECK-NEXT: }
  kernel.func "unused" attributes {summary = "", bindings = [#x, #x, #out],
                                   blocks = #kernel.size<1>, threads = 1} {
  ^bb0(%x: !pointer loc("x"), %again: !pointer loc("x"), %out: !pointer loc("out")):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %v = kernel.load %again[%c0] : (!pointer, i32) -> f32
    kernel.store %v, %out[%c0] : f32, !pointer, i32
    kernel.comment "Nothing reads this."
    %never = kernel.array : memref<1xf32> loc("never")
    scf.for %i = %c0 to %c1 step %c1 : i32 {
      %w = kernel.load %x[%i] : (!pointer, i32) -> f32 loc("w")
      kernel.store %w, %never[%i] : f32, memref<1xf32>, i32
    }
  }

  // CHECK-LABEL: leave(const float *__restrict__ x) {
  // CHECK:      for (int i = 0; i < 4; ++i)
  // CHECK-NEXT: if (isNaN(x[i]))
  // CHECK-NEXT: break;
  kernel.func "leave" attributes {summary = "", bindings = [#x], blocks = #kernel.size<1>,
                                  threads = 1} {
  ^bb0(%x: !pointer loc("x")):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      %v = kernel.load %x[%i] : (!pointer, i32) -> f32
      %isLost = kernel.apply "isNaN"(%v) : (f32) -> i1
      scf.if %isLost {
        kernel.break
      }
    } loc("i")
  }

  // CHECK-LABEL: memory(const float *__restrict__ x) {
  kernel.func "memory" attributes {summary = "", bindings = [#x], blocks = #kernel.size<1>,
                                   threads = 1, shared_bytes = 256} {
  ^bb0(%x: !pointer loc("x")):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    // CHECK-NEXT: struct Shared {
    // CHECK-NEXT: char unused[128];
    // CHECK-NEXT: Half tile[2][8];
    // CHECK:      Half (&row)[8] = shared.tile[1];
    // CHECK-NEXT: const float &first = x[0];
    // CHECK-NEXT: row[0] = toHalf(first + toFloat(shared.tile[0][1]));
    // CHECK-NEXT: storeVector<2>(shared.tile[0], x + 1);
    %tile = kernel.shared 128 : memref<2x8xf16> loc("tile")
    %row = kernel.slice %tile[%c1] : (memref<2x8xf16>, i32) -> memref<8xf16> loc("row")
    %next = kernel.address %x[%c1] : (!pointer, i32) -> !pointer loc("next")
    %first = kernel.slice %x[%c0] : (!pointer, i32) -> memref<f32> loc("first")
    %0 = kernel.load %first[] : (memref<f32>) -> f32
    %1 = kernel.load %tile[%c0, %c1] : (memref<2x8xf16>, i32, i32) -> f32
    %2 = arith.addf %0, %1 : f32
    kernel.store %2, %row[%c0] : f32, memref<8xf16>, i32
    %start = kernel.address %tile[%c0, %c0] : (memref<2x8xf16>, i32, i32) -> memref<?xf16>
    kernel.call "storeVector"(%start, %next) {constants = array<i64: 2>}
        : (memref<?xf16>, !pointer) -> ()
  }
}
