// RUN: ttc opt -p vectorize-loops --split-input-file %s | filecheck %s

!all = tensor<6x8x32xf32>
!one = tensor<1x8x32xf32>
func.func @main(%xs: !all, %w: tensor<32x32xf32>) -> !all {
  %zero = graph.constant "0"() : tensor<i32>
  %none = graph.constant "0"() : !all
  %count, %ys = graph.while(%zero, %none) {trips = 6} : tensor<i32>, !all do {
  ^bb0(%i: tensor<i32>, %old: !all):
    %x = graph.view(%xs, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op1[], 0, 5), d1, d2)>} : !one
    %y = graph.contract "tab,bc->tac"(%x, %w) : !one
    %new = graph.scatter(%old, %y, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op2[], 0, 5), d1, d2)>} : !all
    %one = graph.constant "1"() : tensor<i32>
    %j = graph.map "add"(%i, %one) : tensor<i32>
    graph.yield(%j, %new)
  }
  func.return %ys : !all
}

// CHECK:     graph.contract "dtab,bc->dtac"({{.*}}, %w) : tensor<6x1x8x32xf32>
// CHECK-NOT: graph.while
// CHECK:     func.return

// -----
// A trip reads what the loop carries.
!all = tensor<6x8x32xf32>
!one = tensor<1x8x32xf32>
func.func @main(%xs: !all, %w: tensor<32x32xf32>) -> !all {
  %zero = graph.constant "0"() : tensor<i32>
  %none = graph.constant "0"() : !all
  %count, %ys = graph.while(%zero, %none) {trips = 6} : tensor<i32>, !all do {
  ^bb0(%i: tensor<i32>, %old: !all):
    %x = graph.view(%old, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op1[], 0, 5), d1, d2)>} : !one
    %y = graph.contract "tab,bc->tac"(%x, %w) : !one
    %new = graph.scatter(%old, %y, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op2[], 0, 5), d1, d2)>} : !all
    %one = graph.constant "1"() : tensor<i32>
    %j = graph.map "add"(%i, %one) : tensor<i32>
    graph.yield(%j, %new)
  }
  func.return %ys : !all
}

// CHECK: graph.while

// -----
// The last two trips write the same slice.
!all = tensor<6x8x32xf32>
!one = tensor<1x8x32xf32>
func.func @main(%xs: !all, %w: tensor<32x32xf32>) -> !all {
  %zero = graph.constant "0"() : tensor<i32>
  %none = graph.constant "0"() : !all
  %count, %ys = graph.while(%zero, %none) {trips = 6} : tensor<i32>, !all do {
  ^bb0(%i: tensor<i32>, %old: !all):
    %x = graph.view(%xs, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op1[], 0, 5), d1, d2)>} : !one
    %y = graph.contract "tab,bc->tac"(%x, %w) : !one
    %new = graph.scatter(%old, %y, %i) {access = #graph.access<(d0: 1, d1: 8, d2: 32) -> (clamp(op2[], 0, 4), d1, d2)>} : !all
    %one = graph.constant "1"() : tensor<i32>
    %j = graph.map "add"(%i, %one) : tensor<i32>
    graph.yield(%j, %new)
  }
  func.return %ys : !all
}

// CHECK: graph.while
