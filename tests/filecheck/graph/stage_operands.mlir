// RUN: ttc opt -p stage-operands --split-input-file %s | filecheck %s

// One core would gather all of the flattened images for the others.
func.func @main(%x: tensor<8x28x28x3xbf16>, %w: tensor<2352x512xbf16>) -> tensor<8x512xbf16> {
  %v = graph.view(%x) {access = #graph.access<(n: 8, k: 2352) -> (n, k floordiv 84, (k floordiv 3) mod 28, k mod 3)>} : tensor<8x2352xbf16>
  %y = graph.contract "nk,kf->nf"(%v, %w) : tensor<8x512xbf16>
  func.return %y : tensor<8x512xbf16>
}
// CHECK:      %[[COPY:.*]] = graph.copy({{.*}}) : tensor<8x2352xbf16>
// CHECK-NEXT: %[[OPERAND:.*]] = graph.view(%[[COPY]])
// CHECK-NEXT: graph.contract "nk,kf->nf"(%[[OPERAND]], %w)

// -----

// A transpose is read as whole tiles.
func.func @main(%x: tensor<4096x32xbf16>, %w: tensor<4096x512xbf16>) -> tensor<32x512xbf16> {
  %v = graph.view(%x) {access = #graph.access<(n: 32, k: 4096) -> (k, n)>} : tensor<32x4096xbf16>
  %y = graph.contract "nk,kf->nf"(%v, %w) : tensor<32x512xbf16>
  func.return %y : tensor<32x512xbf16>
}
// CHECK:      %v = graph.view(%x)
// CHECK-NEXT: graph.contract "nk,kf->nf"(%v, %w)
