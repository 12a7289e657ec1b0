// RUN: ttc opt -p propagate-layouts --split-input-file %s | filecheck %s
// RUN: ttc opt -p propagate-layouts{weight_dtype=bfp8_b} --split-input-file %s | filecheck %s --check-prefix BLOCK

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
// CHECK-NEXT: graph.contract {{.*}}(%x, %[[W]])
// A broadcast would store more.
// CHECK-NEXT: graph.weight "b"() : tensor<96xf32>
// CHECK-NEXT: graph.view(%b)

// BLOCK: graph.weight "w"() {{.*}} format = bfloat8_b}
// BLOCK: graph.weight "b"() :

// -----

// Rows of eight would fill a quarter of each tile, so the batch joins them.
func.func @main(%x: tensor<256x8x1024xbf16>, %w: tensor<1024x4096xbf16>) -> tensor<2048x4096xbf16> {
  %y = graph.contract "bsk,kn->bsn"(%x, %w) : tensor<256x8x4096xbf16>
  %z = graph.view(%y) {access = #graph.access<(i: 2048, n: 4096) -> (i floordiv 8, i mod 8, n)>} : tensor<2048x4096xbf16>
  func.return %z : tensor<2048x4096xbf16>
}
// CHECK:      graph.view(%x) {{.*}} : tensor<2048x1024xbf16>
// CHECK:      %[[Y:.*]] = graph.contract "ab,bc->ac"({{.*}}, %w)
// CHECK-NEXT: func.return %[[Y]]

// -----

// Sixteen images lie together, so that a window moves by whole faces.
#window = #graph.access<(n: 16, y: 14, x: 14, i: 3, j: 3, c: 256) -> (n, y + i - 1, x + j - 1, c) if (y + i - 1, 14 - y - i, x + j - 1, 14 - x - j)>
!images = tensor<16x14x14x256xbf16>
!windows = tensor<16x14x14x3x3x256xbf16>
func.func @main(%x: !images, %w: tensor<3x3x256x256xbf16>) -> !images {
  %v = graph.view(%x) {access = #window, fill = "0"} : !windows
  %y = graph.contract "nyxijc,ijcf->nyxf"(%v, %w) : !images
  %u = graph.view(%y) {access = #window, fill = "0"} : !windows
  %z = graph.contract "nyxijc,ijcf->nyxf"(%u, %w) : !images
  func.return %z : !images
}
// CHECK:      %[[Y:.*]] = graph.contract {{.*}} : tensor<14x224x256xbf16>
// CHECK-NEXT: graph.view(%[[Y]]) {{.*}} d2 * 16 + d3 - 16,
// The product writes rows of elements, from which the result takes them in another order.
// CHECK-NEXT: %[[Z:.*]] = graph.contract
// CHECK-NEXT: graph.copy(%[[Z]]) {row_major}

// -----

// A shift along a tile's columns would go an element at a time, and along its rows it need not.
func.func @main(%x: tensor<4096x1024xf32>) -> tensor<4096x1000xf32> {
  %y = graph.view(%x) {access = #graph.access<(i: 4096, j: 1000) -> (i, j + 3)>} : tensor<4096x1000xf32>
  func.return %y : tensor<4096x1000xf32>
}
// CHECK:      %[[TURNED:.*]] = graph.copy({{.*}}) : tensor<1024x4096xf32>
// CHECK-NEXT: graph.view(%[[TURNED]]) {{.*}} -> (d1 + 3, d0)

// -----

// Windows that slide along the columns get the channels as their columns instead.
func.func @main(%x: tensor<8x64x57x57xbf16>) -> tensor<8x64x28x28xbf16> {
  %v = graph.view(%x) {access = #graph.access<(n: 8, c: 64, p: 28, s: 3, q: 28, t: 3) -> (n, c, p * 2 + s, q * 2 + t)>} : tensor<8x64x28x3x28x3xbf16>
  %y = graph.reduce "max"(%v) {over = [3, 5]} : tensor<8x64x28x28xbf16>
  func.return %y : tensor<8x64x28x28xbf16>
}
// CHECK: graph.reduce "max"({{.*}} : tensor<{{.*}}x64xbf16>
