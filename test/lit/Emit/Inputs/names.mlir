// Names and text that would break C++ if they were copied as they are.
!vector = !fuse.tensor<[s0], f32>
!pointer = memref<?xf32>

kernel.program "stream" f32 #fuse.signature<
    dims [<name = "NULL", usual = 8>]
    params [<name = "float", type = !vector>, <name = "threadIdx", type = !vector>,
            <name = "workspace", type = !vector>, <name = "out", type = !vector>,
            <name = "launchKernel", type = !vector>, <name = "__caf\C3\A9", type = !vector>]
    results [<name = "out", type = !vector>]
    requirements [<s0 - 1, "one\0A#error two \\">]>
    attributes {arch = "sm_80", buffers = [], workspace = #kernel.size<0>,
                source = "# */ caf\C3\A9 \\\0D\0A# ??/\0A# a\0D#error b \FF \E2\80\AE\0A"} {
  kernel.func "gelu" attributes {
      summary = "Ends in \\", blocks = #kernel.size<s0>, threads = 1,
      bindings = [#kernel.binding<source = "param", index = 0>,
                  #kernel.binding<source = "param", index = 1>,
                  #kernel.binding<source = "result", index = 0, written = true>]} {
  ^bb0(%a: !pointer loc("float"), %b: !pointer loc("threadIdx"), %out: !pointer loc("2 out")):
    %c0 = arith.constant 0 : i32
    %c2 = arith.constant 2 : i32
    %c1 = arith.constant 1 : i32
    %block = kernel.builtin "blockIdx.x"
    %0 = kernel.load %a[%block] : (!pointer, i32) -> f32 loc("class")
    %1 = kernel.apply "gelu"(%0) : (f32) -> f32 loc("gelu")
    scf.for %i = %c0 to %c2 step %c1 : i32 {
      %2 = kernel.load %b[%block] : (!pointer, i32) -> f32 loc("y")
      %3 = arith.addf %1, %2 : f32 loc("y")
      kernel.store %3, %out[%block] : f32, !pointer, i32
    } loc("class")
    %4 = kernel.load %out[%block] : (!pointer, i32) -> f32 loc("y")
    kernel.store %4, %out[%block] : f32, !pointer, i32
  }
}
