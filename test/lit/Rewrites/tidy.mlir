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

// CHECK-LABEL: "one_element_and_a_whole_power"
// CHECK-NEXT: ^bb0(%[[X:[^:]*]]:
// CHECK-NEXT: %[[Y:.*]] = fuse.map "square"(%[[X]])
// CHECK-NEXT: fuse.yield %[[Y]]
fuse.program "one_element_and_a_whole_power" f32 #fuse.signature<
    params [<name = "x", type = <[1, 6], f32>>] results [<name = "y", type = <[1, 6], f32>>]> {
^bb0(%x: !row):
  %top = fuse.reduce "max"(%x) over [0] : !row -> !row
  %one = fuse.constant 1.0 : !row
  %two = fuse.map "add"(%one, %one) : !row, !row -> !row
  %y = fuse.map "pow"(%top, %two) : !row, !row -> !row
  fuse.yield %y : !row
}
