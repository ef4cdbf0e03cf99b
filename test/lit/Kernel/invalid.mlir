// RUN: fusec-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{has the name 'float', which no C function can have}}
kernel.program "float" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
^bb0:
}

// -----

// expected-error @+1 {{is for 'hopper', expected an architecture such as sm_90}}
kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "hopper", buffers = [], workspace = #kernel.size<0>} {
^bb0:
}

// -----

// expected-error @+1 {{holds a 'kernel.comment', expected only kernel.func}}
kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.comment "stray"
}

// -----

// expected-error @+1 {{has a size that names s1, but the program has 0 open dimensions}}
kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<s1>} {
^bb0:
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has a size that names s0}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<s0>, threads = 32,
      bindings = []} {
  ^bb0:
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has threads = 2048, expected 1 to 1024}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 2048,
      bindings = []} {
  ^bb0:
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has max_blocks = 3, expected whole clusters of 2}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32, cluster = 2, max_blocks = 3,
      bindings = []} {
  ^bb0:
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has 0 bindings for 1 arguments}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
  ^bb0(%x: memref<?xf32>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{binds a 'input', expected param, result, buffer, dim or seed}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "input", index = 0>]} {
  ^bb0(%x: memref<?xf32>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{binds param 1, but there are 1}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 1>]} {
  ^bb0(%x: memref<?xf32>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{binds param 0 as written, but it is read-only}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, written = true>]} {
  ^bb0(%x: memref<?xf32>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<seeded = true>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{binds seed 0 with a map or an alignment, but it is no tensor}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "seed", index = 0, alignment = 8>]} {
  ^bb0(%s: ui64):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{with alignment 12, expected a power of two}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, alignment = 12>]} {
  ^bb0(%x: memref<?xf32>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{to an argument of type 'memref<?xf16>', expected 'memref<?xf32>'}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0>]} {
  ^bb0(%x: memref<?xf16>):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has a map of 'f16' over a tensor of 'f32'}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, map = <f16, [64] by [1], [64] by [1]>>]} {
  ^bb0(%x: none):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has a map of rank 2 with boxes of rank 1, expected as many sizes, strides and steps, and at most 5}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, map = <f32, [32, 2] by [1, 32], [32] by [1]>>]} {
  ^bb0(%x: none):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has the box [30], expected sizes up to 256 and rows that are multiples of 16 bytes}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, map = <f32, [64] by [1], [30] by [1]>>]} {
  ^bb0(%x: none):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  // expected-error @+1 {{has a map whose rows do not start at multiples of 16 bytes}}
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0, map = <f32, [60] by [1], [32] by [1] offset 3>>]} {
  ^bb0(%x: none):
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
    // expected-error @+1 {{has the type 'f128', which has no CUDA form}}
    %0 = arith.constant 1.0 : f128
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
    %i = arith.constant 0 : i32
    // expected-error @+1 {{'arith.divsi' op has no CUDA form}}
    %0 = arith.divsi %i, %i : i32
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
    %a = kernel.array : memref<4xf32>
    %true = arith.constant true
    // expected-error @+1 {{'arith.select' op has no CUDA form}}
    %0 = arith.select %true, %a, %a : memref<4xf32>
  }
}

// -----

kernel.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[64], f32>>]>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = [#kernel.binding<source = "param", index = 0>]} {
  ^bb0(%x: memref<?xf32>):
    %i = arith.constant 0 : i32
    %v = arith.constant 0.0 : f32
    // expected-error @+1 {{stores to an argument whose binding is not `written`}}
    kernel.store %v, %x[%i] : f32, memref<?xf32>, i32
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
    // expected-error @+1 {{has offset 2, expected a multiple of 4}}
    %0 = kernel.shared 2 : memref<4xf32>
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32, shared_bytes = 16,
      bindings = []} {
    // expected-error @+1 {{ends at byte 24, but the kernel has 16 shared bytes}}
    %0 = kernel.shared 8 : memref<4xf32>
  }
}

// -----

kernel.program "p" f32 #fuse.signature<>
    attributes {arch = "sm_90", buffers = [], workspace = #kernel.size<0>} {
  kernel.func "k" attributes {summary = "", blocks = #kernel.size<1>, threads = 32,
      bindings = []} {
    // expected-error @+1 {{is `aligned`, but no binding of its kernel has an alignment}}
    kernel.call "f"() {aligned} : () -> ()
  }
}

// -----

// expected-error @+1 {{must be an array of numbers within a kernel.func}}
%0 = kernel.shared 0 : memref<4xf32>

// -----

// expected-error @+1 {{calls 'f(); g', expected the name of a function}}
kernel.call "f(); g"() : () -> ()

// -----

// expected-error @+1 {{reads 'threadIdx.y', expected threadIdx.x}}
%0 = kernel.builtin "threadIdx.y"

// -----

%i = arith.constant 0 : i32
// expected-error @+1 {{maps 2 inputs to 1 results, expected 1 to 1}}
%0 = kernel.index affine_map<(d0, d1) -> (d0)>(%i) : (i32) -> i32

// -----

%a = kernel.array : memref<4xf32>
// expected-error @+1 {{has 0 indices, expected 1}}
%0 = kernel.load %a[] : (memref<4xf32>) -> f32

// -----

%a = kernel.array : memref<4xf32>
%i = arith.constant 0 : i32
// expected-error @+1 {{moves 'i32', but the elements are 'f32'}}
kernel.store %i, %a[%i] : i32, memref<4xf32>, i32

// -----

%a = kernel.array : memref<4xf32>
%i = arith.constant 0 : i32
// expected-error @+1 {{has 2 indices, expected at most 1}}
%0 = kernel.slice %a[%i, %i] : (memref<4xf32>, i32, i32) -> memref<f32>

// -----

%a = kernel.array : memref<4xf32>
%i = arith.constant 0 : i32
// expected-error @+1 {{has result type 'memref<1xf32>', expected 'memref<f32>'}}
%0 = kernel.slice %a[%i] : (memref<4xf32>, i32) -> memref<1xf32>

// -----

%a = kernel.array : memref<4xf32>
%i = arith.constant 0 : i32
// expected-error @+1 {{has result type 'memref<?xf16>', expected 'memref<?xf32>'}}
%0 = kernel.address %a[%i] : (memref<4xf32>, i32) -> memref<?xf16>

// -----

%a = kernel.array : memref<4xf32>
%b = kernel.apply "f"() : () -> ui64
%true = arith.constant true
// expected-error @+1 {{multiplies 'f32', expected tf32, bf16 or f16}}
kernel.wgmma f32 %a, %b, %b, %true : memref<4xf32>, ui64

// -----

%d = kernel.array : memref<6xf32>
%b = kernel.apply "f"() : () -> ui64
%true = arith.constant true
// expected-error @+1 {{accumulates in 'memref<6xf32>', expected 4, 8, ... or 128 floats}}
kernel.wgmma tf32 %d, %b, %b, %true : memref<6xf32>, ui64

// -----

%a = kernel.array : memref<4xf32>
%b = kernel.apply "f"() : () -> ui64
%true = arith.constant true
// expected-error @+1 {{has an `a` of type 'i1', expected four floats or a descriptor}}
kernel.wgmma tf32 %a, %true, %b, %true : memref<4xf32>, i1

// -----

// expected-error @+1 {{lies in no loop}}
kernel.break
