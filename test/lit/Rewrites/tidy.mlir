// What `fuse-simplify` does in every mode, since it changes no value.
// RUN: fusec-opt %s --fuse-simplify=algebraic=false --mlir-print-local-scope | FileCheck %s

!row = !fuse.tensor<[1, 6], f32>
!long = !fuse.tensor<[1, 8], f32>

// CHECK-LABEL: "views_compose"
// CHECK: %[[Y:.*]] = fuse.view %{{.*}} at affine_map<(d0, d1) -> (0, d1 - 2)> fill 0.0
// CHECK-NEXT: fuse.yield %[[Y]]
fuse.program "views_compose" f32 #fuse.signature<
    params [<name = "x", type = <[1, 6], f32>>] results [<name = "y", type = <[1, 8], f32>>]> {
^bb0(%x: !row):
  %a = fuse.view %x at affine_map<(d0, d1) -> (d0, d1 - 1)> fill 0.0 : !row -> !long
  %y = fuse.view %a at affine_map<(d0, d1) -> (d0, d1 - 1)> fill 0.0 : !long -> !long
  fuse.yield %y : !long
}

// CHECK-LABEL: "fills_differ"
// CHECK: fuse.view {{.*}} fill 7.0
// CHECK: fuse.view {{.*}} fill 9.0
fuse.program "fills_differ" f32 #fuse.signature<
    params [<name = "x", type = <[1, 6], f32>>] results [<name = "y", type = <[1, 8], f32>>]> {
^bb0(%x: !row):
  %a = fuse.view %x at affine_map<(d0, d1) -> (d0, d1 - 1)> fill 7.0 : !row -> !long
  %y = fuse.view %a at affine_map<(d0, d1) -> (d0, d1 - 1)> fill 9.0 : !long -> !long
  fuse.yield %y : !long
}

// The power stays one: a root would give NaN for -inf, and pow gives inf.
// CHECK-LABEL: "one_element_and_a_tensor_of_exponents"
// CHECK-NEXT: ^bb0(%[[X:[^:]*]]:
// CHECK-NEXT: %[[HALF:.*]] = fuse.constant 5.0{{.*}}e-01
// CHECK-NEXT: %[[Y:.*]] = fuse.map "pow"(%[[X]], %[[HALF]])
// CHECK-NEXT: fuse.yield %[[Y]]
fuse.program "one_element_and_a_tensor_of_exponents" f32 #fuse.signature<
    params [<name = "x", type = <[1, 6], f32>>] results [<name = "y", type = <[1, 6], f32>>]> {
^bb0(%x: !row):
  %top = fuse.reduce "max"(%x) over [0] : !row -> !row
  %quarter = fuse.constant 0.25 : !row
  %half = fuse.map "add"(%quarter, %quarter) : !row, !row -> !row
  %y = fuse.map "pow"(%top, %half) : !row, !row -> !row
  fuse.yield %y : !row
}
