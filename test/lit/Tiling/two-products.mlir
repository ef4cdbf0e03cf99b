// A tensor-core loop computes one product, so a group with two does without it.
// RUN: fusec-opt %s --fuse-tile | FileCheck %s

!rows = !fuse.tensor<[512, 1, 64], f32>
!columns = !fuse.tensor<[1, 512, 64], f32>
!out = !fuse.tensor<[512, 512, 1], f32>

// CHECK: fuse.group "one"{{.*}}<"{{staged|piped}}
// CHECK: fuse.group "two"{{.*}}<"direct
fuse.program "products" tf32 #fuse.signature<
    params [<name = "x", type = <[512, 1, 64], f32>>, <name = "v", type = <[1, 512, 64], f32>>,
            <name = "w", type = <[1, 512, 64], f32>>]
    results [<name = "y", type = <[512, 512, 1], f32>>, <name = "z", type = <[512, 512, 1], f32>>]> {
^bb0(%x: !rows, %v: !columns, %w: !columns):
  %y = fuse.group "one"(%x, %v) : (!rows, !columns) -> !out {
  ^bb0(%a: !rows, %b: !columns):
    %p = fuse.contract %a, %b over [2] : !rows, !columns -> !out
    fuse.yield %p : !out
  }
  %z = fuse.group "two"(%x, %v, %w) : (!rows, !columns, !columns) -> !out {
  ^bb0(%a: !rows, %b: !columns, %c: !columns):
    %p = fuse.contract %a, %b over [2] : !rows, !columns -> !out
    %q = fuse.contract %a, %c over [2] : !rows, !columns -> !out
    %sum = fuse.map "add"(%p, %q) : !out, !out -> !out
    fuse.yield %sum : !out
  }
  fuse.yield %y, %z : !out, !out
}
