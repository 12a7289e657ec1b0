// RUN: ttc opt -p hoist-products %s | filecheck %s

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
