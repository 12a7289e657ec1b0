// RUN: ttc opt -p narrow-integers --split-input-file %s | filecheck %s

// A count fits 32 bits, and is widened last.
func.func @main(%x: tensor<8x64xi1>) -> tensor<8xi64> {
  %0 = graph.map "convert"(%x) : tensor<8x64xi64>
  %1 = graph.reduce "add"(%0) {over = [1]} : tensor<8xi64>
  func.return %1 : tensor<8xi64>
}
// CHECK:      graph.map "convert"(%x) : tensor<8x64xi32>
// CHECK-NEXT: graph.reduce "add"{{.*}} : tensor<8xi32>
// CHECK-NEXT: graph.map "convert"{{.*}} : tensor<8xi64>

// -----
// A sum of any i32 may not.
func.func @main(%x: tensor<8x64xi32>) -> tensor<8xi64> {
  %0 = graph.map "convert"(%x) : tensor<8x64xi64>
  %1 = graph.reduce "add"(%0) {over = [1]} : tensor<8xi64>
  func.return %1 : tensor<8xi64>
}
// CHECK:      graph.map "convert"(%x) : tensor<8x64xi64>
// CHECK-NEXT: graph.reduce "add"{{.*}} : tensor<8xi64>

// -----
// What is compared with a position is saturated before it is repeated. No position is negative.
func.func @main(%n: tensor<8xi64>) -> (tensor<8x64xi1>, tensor<8x64xi1>) {
  %0 = graph.iota() {access = #graph.access<(i: 8, j: 64) -> (j)>} : tensor<8x64xi32>
  %1 = graph.map "convert"(%0) : tensor<8x64xi64>
  %2 = graph.view(%n) {access = #graph.access<(i: 8, j: 64) -> (i)>} : tensor<8x64xi64>
  %3 = graph.map "lt"(%1, %2) : tensor<8x64xi1>
  %zero = graph.constant "0"() : tensor<8x64xi64>
  %4 = graph.map "lt"(%1, %zero) : tensor<8x64xi1>
  func.return %3, %4 : tensor<8x64xi1>, tensor<8x64xi1>
}
// CHECK:      graph.map "min"(%n, {{.*}} : tensor<8xi64>
// CHECK:      graph.map "max"
// CHECK-NEXT: graph.map "convert"{{.*}} : tensor<8xi32>
// CHECK-NEXT: graph.view{{.*}} : tensor<8x64xi32>
// CHECK-NEXT: graph.map "lt"
// CHECK-NEXT: graph.constant "0"() : tensor<8x64xi1>

// -----
// A counter is carried in 32 bits.
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %zero = graph.constant "0"() : tensor<i64>
  %i, %y = graph.while(%zero, %x) {trips = 9} : tensor<i64>, tensor<f32> do {
  ^bb0(%n: tensor<i64>, %sum: tensor<f32>):
    %one = graph.constant "1"() : tensor<i64>
    %0 = graph.map "add"(%n, %one) : tensor<i64>
    %1 = graph.map "convert"(%0) : tensor<f32>
    %2 = graph.map "add"(%sum, %1) : tensor<f32>
    graph.yield(%0, %2)
  }
  func.return %y : tensor<f32>
}
// CHECK:     graph.while{{.*}} : tensor<i32>, tensor<f32>
// CHECK-NOT: i64
