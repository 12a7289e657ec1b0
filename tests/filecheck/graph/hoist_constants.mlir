// RUN: ttc opt -p hoist-constants %s | filecheck %s

!v = tensor<64xf32>
!large = tensor<4096x4096xf32>
func.func @main(%x: !v, %y: !large) -> (!v, !large) {
  %variance = graph.weight "variance"() : !v
  %scale = graph.map "rsqrt"(%variance) : !v
  %scaled = graph.map "mul"(%x, %scale) : !v
  // This one would be far larger than its source.
  %repeated = graph.view(%variance) {access = #graph.access<(i: 4096, j: 4096) -> (j mod 64)>} : !large
  %table = graph.map "exp"(%repeated) : !large
  %sum = graph.map "add"(%y, %table) : !large
  func.return %scaled, %sum : !v, !large
}
// CHECK:      %[[SCALE:.*]] = graph.weight "hoisted0"()
// CHECK:      graph.map "mul"(%x, %[[SCALE]])
// CHECK:      graph.map "exp"
// CHECK:      graph.initializer "hoisted0"()
// CHECK-NEXT: graph.weight "variance"()
// CHECK-NEXT: graph.map "rsqrt"
