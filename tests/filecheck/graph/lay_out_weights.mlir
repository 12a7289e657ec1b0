// RUN: ttc opt -p lay-out-weights %s | filecheck %s
// RUN: ttc opt -p lay-out-weights{weight_dtype=bfp8_b} %s | filecheck %s --check-prefix BLOCK

func.func @main(%x: tensor<32x64xbf16>) -> (tensor<32x96xbf16>, tensor<32x96xf32>) {
  %w = graph.weight "w"() : tensor<96x64xf32>
  %t = graph.view(%w) {access = #graph.access<(i: 64, j: 96) -> (j, i)>} : tensor<64x96xf32>
  %n = graph.map "convert"(%t) : tensor<64x96xbf16>
  %y = graph.contract "ik,kj->ij"(%x, %n) : tensor<32x96xbf16>
  %b = graph.weight "b"() : tensor<96xf32>
  %r = graph.view(%b) {access = #graph.access<(i: 32, j: 96) -> (j)>} : tensor<32x96xf32>
  func.return %y, %r : tensor<32x96xbf16>, tensor<32x96xf32>
}

// CHECK:      %[[W:.*]] = graph.weight "w"() {access = #graph.access<(i: 64, j: 96) -> (j, i)>} : tensor<64x96xbf16>
// CHECK-NEXT: graph.contract "ik,kj->ij"(%x, %[[W]])
// A broadcast would store more.
// CHECK-NEXT: graph.weight "b"() : tensor<96xf32>
// CHECK-NEXT: graph.view(%b)

// BLOCK: graph.weight "w"() {{.*}} format = bfloat8_b}
// BLOCK: graph.weight "b"() :
