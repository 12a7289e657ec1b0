// RUN: ttc opt -p hoist-products --split-input-file %s | filecheck %s

!h = tensor<8x32xf32>
!both = tensor<8x96xf32>
func.func @main(%xs: tensor<6x8x64xf32>, %w: tensor<96x32xf32>, %first: !h) -> !h {
  %zero = graph.constant "0"() : tensor<i32>
  %count, %last = graph.while(%zero, %first) {trips = 6} : tensor<i32>, !h do {
  ^bb0(%i: tensor<i32>, %h: !h):
    %true = graph.constant "1"() : tensor<i1>
    %left = graph.view(%true) {access = #graph.access<(d0: 8, d1: 96) -> () if (63 - d1)>, fill = "0"} : tensor<8x96xi1>
    %x = graph.view(%xs, %i) {access = #graph.access<(d0: 8, d1: 96) -> (clamp(op1[], 0, 5), d0, d1)>} : !both
    %state = graph.view(%h) {access = #graph.access<(d0: 8, d1: 96) -> (d0, d1 - 64)>} : !both
    %joined = graph.map "select"(%left, %x, %state) : !both
    %next = graph.contract "ab,bc->ac"(%joined, %w) : !h
    %one = graph.constant "1"() : tensor<i32>
    %j = graph.map "add"(%i, %one) : tensor<i32>
    graph.yield(%j, %next)
  }
  func.return %last : !h
}

// CHECK:      %[[ALL:.*]] = graph.contract "dab,bc->dac"(%xs, %{{.*}}) : tensor<6x8x32xf32>
// CHECK:      graph.while
// CHECK:      %[[OWN:.*]] = graph.view(%[[ALL]], %i)
// CHECK-NEXT: %[[W:.*]] = graph.view(%w) {{.*}} (d0 + 64, d1)
// CHECK-NEXT: %[[REST:.*]] = graph.contract "ab,bc->ac"(%h, %[[W]])
// CHECK-NEXT: graph.map "add"(%[[OWN]], %[[REST]])

// -----
// The product of what the layer below gives does not wait for this layer's state.
!h = tensor<8x32xf32>
!both = tensor<8x64xf32>
func.func @main(%w: tensor<64x32xf32>, %first: !h) -> !h {
  %zero = graph.constant "0"() : tensor<i32>
  %count, %a, %b = graph.while(%zero, %first, %first) {trips = 6} : tensor<i32>, !h, !h do {
  ^bb0(%i: tensor<i32>, %lower: !h, %upper: !h):
    %below = graph.map "tanh"(%lower) : !h
    %true = graph.constant "1"() : tensor<i1>
    %left = graph.view(%true) {access = #graph.access<(d0: 8, d1: 64) -> () if (31 - d1)>, fill = "0"} : tensor<8x64xi1>
    %x = graph.view(%below) {access = #graph.access<(d0: 8, d1: 64) -> (d0, d1)>} : !both
    %state = graph.view(%upper) {access = #graph.access<(d0: 8, d1: 64) -> (d0, d1 - 32)>} : !both
    %joined = graph.map "select"(%left, %x, %state) : !both
    %next = graph.contract "ab,bc->ac"(%joined, %w) : !h
    %one = graph.constant "1"() : tensor<i32>
    %j = graph.map "add"(%i, %one) : tensor<i32>
    graph.yield(%j, %below, %next)
  }
  func.return %b : !h
}

// CHECK:      %[[FED:.*]] = graph.contract "ab,bc->ac"(%below,
// CHECK-NEXT: %[[STORED:.*]] = graph.copy(%[[FED]])
// CHECK:      %[[KEPT:.*]] = graph.contract "ab,bc->ac"(%upper,
// CHECK-NEXT: graph.map "add"(%[[STORED]], %[[KEPT]])
