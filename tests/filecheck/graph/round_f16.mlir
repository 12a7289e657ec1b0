// RUN: ttc opt -p round-f16 --split-input-file %s | filecheck %s

// A chain is rounded once.
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %0 = graph.map "mul"(%x, %x) : tensor<8x64xf32>
  %1 = graph.map "round_f16"(%0) : tensor<8x64xf32>
  %2 = graph.map "exp"(%1) : tensor<8x64xf32>
  %3 = graph.map "round_f16"(%2) : tensor<8x64xf32>
  func.return %3 : tensor<8x64xf32>
}
// CHECK:      %[[SQUARE:.*]] = graph.map "mul"(%x, %x)
// CHECK-NEXT: graph.map "exp"(%[[SQUARE]])
// CHECK-NEXT: graph.map "bitcast"
// CHECK-NOT:  round_f16

// -----
// A rounding function would show the extra bits.
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %0 = graph.map "round_f16"(%x) : tensor<8x64xf32>
  %1 = graph.map "floor"(%0) : tensor<8x64xf32>
  %2 = graph.map "round_f16"(%1) : tensor<8x64xf32>
  func.return %2 : tensor<8x64xf32>
}
// CHECK:      graph.map "sub"
// CHECK:      graph.map "floor"

// -----
// What an explicit narrowing loses may be the point of it.
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
  %0 = graph.map "to_f16"(%x) : tensor<8x64xf32>
  %1 = graph.map "sub"(%x, %0) : tensor<8x64xf32>
  %2 = graph.map "to_f16"(%1) : tensor<8x64xf32>
  func.return %2 : tensor<8x64xf32>
}
// CHECK:      graph.map "or"
// CHECK:      graph.map "sub"(%x,
