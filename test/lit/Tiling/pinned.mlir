// A group keeps the schedule that it has, however poor.
// RUN: fusec-opt %s --fuse-tile | FileCheck %s

!long = !fuse.tensor<[1000000], f32>

// CHECK: fuse.group "pinned"{{.*}}<"direct lane [d0 32 by 1] serial [d0 rest by 32]">
// CHECK: fuse.group "free"{{.*}}<"direct {{.*}}grid [d0
fuse.program "twice" f32 #fuse.signature<
    params [<name = "x", type = <[1000000], f32>>] results [<name = "y", type = <[1000000], f32>>]> {
^bb0(%x: !long):
  %t = fuse.group "pinned"(%x)
      {schedule = #fuse.schedule<"direct lane [d0 32 by 1] serial [d0 rest by 32]">}
      : (!long) -> !long {
  ^bb0(%in: !long):
    %out = fuse.map "relu"(%in) : !long -> !long
    fuse.yield %out : !long
  }
  %y = fuse.group "free"(%t) : (!long) -> !long {
  ^bb0(%in: !long):
    %out = fuse.map "tanh"(%in) : !long -> !long
    fuse.yield %out : !long
  }
  fuse.yield %y : !long
}
