// RUN: fusec-opt %s --verify-roundtrip | fusec-opt | FileCheck %s

!rows = !fuse.tensor<[s0, 8], f16>
!column = !fuse.tensor<[s0, 1], f32>
!one = !fuse.tensor<[1, 1], f32>

// CHECK:      fuse.program "every_op" tf32 #fuse.signature<dims[<name = "N", usual = 4, leading = true>]
// CHECK-SAME: <name = "state", type = <[1, 1], f32>, mut = true>
// CHECK-SAME: requirements[<s0 - 1, "no rows">]
// CHECK-SAME: seeded = true>
// CHECK-NEXT: ^bb0(%x: !fuse.tensor<[s0, 8], f16>, %state: !fuse.tensor<[1, 1], f32>):
fuse.program "every_op" tf32 #fuse.signature<
    dims [<name = "N", usual = 4, leading = true>]
    params [<name = "x", type = !rows>, <name = "state", type = !one, mut = true>]
    results [<name = "out", type = !column>]
    requirements [<s0 - 1, "no rows">] seeded = true> {
^bb0(%x: !rows, %state: !one):
  // CHECK: fuse.constant 5.000000e-01 : <[1, 1], f32>
  %half = fuse.constant 0.5 : !one
  // CHECK: fuse.iota #{{.*}} : <[1, 8], f32>
  %steps = fuse.iota affine_map<(d0, d1) -> (d1)> : <[1, 8], f32>
  // CHECK: fuse.random #{{.*}} stream 3 : <[s0, 8], f16>
  %noise = fuse.random affine_map<(d0, d1) -> (d0 * 8 + d1)> stream 3 : !rows
  // CHECK: fuse.view %x at #{{.*}} fill 0.000000e+00 : <[s0, 8], f16> -> <[s0, 8], f16>
  %shifted = fuse.view %x at affine_map<(d0, d1) -> (d0, d1 - 1)> fill 0.0 : !rows -> !rows
  // CHECK: fuse.contract %{{.*}}, %{{.*}} over [1] live #{{.*}} -> <[s0, 1], f32>
  %dot = fuse.contract %shifted, %steps over [1] live affine_set<(d0, d1) : (d1 - 1 >= 0)>
      : !rows, <[1, 8], f32> -> !column
  // CHECK: fuse.group "fold"(%{{.*}}) {declined = "a reason"}
  %total = fuse.group "fold"(%noise) {declined = "a reason"} : (!rows) -> !column {
  ^bb0(%in: !rows):
    // CHECK: fuse.reduce "logsumexp"(%{{.*}}) over [1] : !fuse.tensor<[s0, 8], f16> -> !fuse.tensor<[s0, 1], f32>, !fuse.tensor<[s0, 1], f32>
    %max, %sum = fuse.reduce "logsumexp"(%in) over [1] : !rows -> !column, !column
    fuse.yield %sum : !column
  }
  // CHECK: fuse.map "add"(%{{.*}}, %{{.*}}) : !fuse.tensor<[s0, 1], f32>, !fuse.tensor<[s0, 1], f32> -> <[s0, 1], f32>
  %out = fuse.map "add"(%dot, %total) : !column, !column -> !column
  // CHECK: fuse.yield %{{.*}}, %{{.*}} : !fuse.tensor<[s0, 1], f32>, !fuse.tensor<[1, 1], f32>
  fuse.yield %out, %half : !column, !one
}
