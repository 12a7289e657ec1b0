// RUN: ttc opt -p fuse-ops --split-input-file %s | ttc opt -p unroll-loops --split-input-file | filecheck %s

// The trips share one program, and their counter becomes constants.
!row = tensor<64x64xf32>
func.func @main(%xs: tensor<3x64x64xf32>, %start: !row) -> !row {
  %zero = graph.constant "0"() : tensor<i32>
  %i, %y = graph.while(%zero, %start) {trips = 3} : tensor<i32>, !row do {
  ^bb0(%n: tensor<i32>, %sum: !row):
    %0 = graph.view(%xs, %n) {access = #graph.access<(i: 64, j: 64) -> (clamp(op1[], 0, 2), i, j)>} : !row
    %1 = graph.map "add"(%sum, %0) : !row
    %one = graph.constant "1"() : tensor<i32>
    %2 = graph.map "add"(%n, %one) : tensor<i32>
    graph.yield(%2, %1)
  }
  func.return %y : !row
}
// CHECK:      graph.constant "0"
// CHECK-NEXT: program.launch @[[STEP:[a-z_0-9]*]](
// CHECK-NEXT: graph.constant "1"
// CHECK-NEXT: program.launch @[[STEP]](
// CHECK-NEXT: graph.constant "2"
// CHECK-NEXT: program.launch @[[STEP]](
// CHECK-NEXT: func.return

// -----
// A loop with no counter gains only by a pipeline, and so only if its launches are small.
!row = tensor<64x64xf32>
func.func @main(%start: !row) -> !row {
  %y = graph.while(%start) {trips = 2} : !row do {
  ^bb0(%x: !row):
    %0 = graph.map "exp"(%x) : !row
    graph.yield(%0)
  }
  func.return %y : !row
}
// CHECK:      func.func @main
// CHECK-NEXT: program.launch
// CHECK-NEXT: program.launch
// CHECK-NEXT: func.return

// -----
!row = tensor<1024x1024xf32>
func.func @main(%start: !row) -> !row {
  %y = graph.while(%start) {trips = 3} : !row do {
  ^bb0(%x: !row):
    %0 = graph.map "exp"(%x) : !row
    graph.yield(%0)
  }
  func.return %y : !row
}
// CHECK: graph.while
