// A long statement breaks between conditions, arguments and subscripts, and not inside one.
// RUN: fusec-opt %s --kernel-print-cuda -o /dev/null | FileCheck %s --match-full-lines

#out = #kernel.binding<source = "result", index = 0, written = true>

kernel.program "wrapping" f32 #fuse.signature<
    results [<name = "out", type = !fuse.tensor<[8], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "long" attributes {summary = "", bindings = [#out], blocks = #kernel.size<1>,
                                 threads = 1} {
  ^bb0(%out: memref<?xf32> loc("out")):
    %c0 = arith.constant 0 : i32
    %limit = arith.constant 700 : i32
    %a = kernel.builtin "threadIdx.x" loc("a_thread_with_a_name_of_forty_characters")
    %b = kernel.builtin "blockIdx.x" loc("the_block_with_a_name_of_forty_character")
    %tile = kernel.array zeroed : memref<8x8x8xf32> loc("tile")

    // CHECK:      if (a_thread_with_a_name_of_forty_characters < 700 &&
    // CHECK-NEXT:     the_block_with_a_name_of_forty_character < 700)
    %first = arith.cmpi slt, %a, %limit : i32
    %second = arith.cmpi slt, %b, %limit : i32
    %both = arith.andi %first, %second : i1
    scf.if %both {
      // CHECK-NEXT: out[0] = fmaxf(tile[a_thread_with_a_name_of_forty_characters]
      // CHECK-NEXT:                    [the_block_with_a_name_of_forty_character][0],
      // CHECK-NEXT:                1.0f);
      %element = kernel.load %tile[%a, %b, %c0] : (memref<8x8x8xf32>, i32, i32, i32) -> f32
      %one = arith.constant 1.0 : f32
      %larger = kernel.apply "fmaxf"(%element, %one) : (f32, f32) -> f32
      kernel.store %larger, %out[%c0] : f32, memref<?xf32>, i32
    }
  }
}
