// RUN: ttc opt -p flatten-windows --split-input-file %s | filecheck %s

// Few channels: one copy, then each tap is a shift of its rows, and the tanh stays flat.
func.func @main(%x: tensor<2x8x7xf32>, %w: tensor<3x8x32xf32>) -> tensor<2x32x7xf32> {
  %v = graph.view(%x) {access = #graph.access<(n: 2, x: 7, i: 3, c: 8) -> (n, c, x + i - 1) if (x + i - 1, 7 - x - i)>, fill = "0"} : tensor<2x7x3x8xf32>
  %y = graph.contract "nxic,icf->nfx"(%v, %w) : tensor<2x32x7xf32>
  %z = graph.map "tanh"(%y) : tensor<2x32x7xf32>
  func.return %z : tensor<2x32x7xf32>
}
// CHECK:      %[[COPY:.*]] = graph.copy({{.*}}) : tensor<16x32xf32>
// CHECK-NEXT: graph.view(%[[COPY]]) {{.*}} -> (d0 + d2 - 1, d3)
// CHECK:      %[[Y:.*]] = graph.contract "rijc,ijcf->rf"
// CHECK-NEXT: %[[Z:.*]] = graph.map "tanh"(%[[Y]]) : tensor<16x32xf32>
// CHECK-NEXT: graph.view(%[[Z]]) {{.*}} -> (d0 * 8 + d2, d1)

// -----

// Many channels first: they are put last, and one convolution repays no more.
func.func @main(%x: tensor<2x64x7xf32>, %w: tensor<3x64x32xf32>) -> tensor<2x32x7xf32> {
  %v = graph.view(%x) {access = #graph.access<(n: 2, x: 7, i: 3, c: 64) -> (n, c, x + i - 1) if (x + i - 1, 7 - x - i)>, fill = "0"} : tensor<2x7x3x64xf32>
  %y = graph.contract "nxic,icf->nfx"(%v, %w) : tensor<2x32x7xf32>
  %z = graph.map "tanh"(%y) : tensor<2x32x7xf32>
  func.return %z : tensor<2x32x7xf32>
}
// CHECK:      %[[COPY:.*]] = graph.copy({{.*}}) : tensor<2x7x64xf32>
// CHECK-NEXT: graph.view(%[[COPY]]) {{.*}} -> (n, x + i - 1, c)

// -----

// Sixteen images lie together, so a tap moves by whole faces and the padding needs no gaps.
func.func @main(%x: tensor<16x7x64xf32>, %w: tensor<3x64x64xf32>) -> tensor<16x7x64xf32> {
  %v = graph.view(%x) {access = #graph.access<(n: 16, x: 7, i: 3, c: 64) -> (n, x + i - 1, c) if (x + i - 1, 7 - x - i)>, fill = "0"} : tensor<16x7x3x64xf32>
  %y = graph.contract "nxic,icf->nxf"(%v, %w) : tensor<16x7x64xf32>
  %u = graph.view(%y) {access = #graph.access<(n: 16, x: 7, i: 3, c: 64) -> (n, x + i - 1, c) if (x + i - 1, 7 - x - i)>, fill = "0"} : tensor<16x7x3x64xf32>
  %z = graph.contract "nxic,icf->nxf"(%u, %w) : tensor<16x7x64xf32>
  func.return %z : tensor<16x7x64xf32>
}
// CHECK:      graph.view(%x) {{.*}} -> (d0 mod 16, d0 floordiv 16, d1)
// CHECK:      %[[Y:.*]] = graph.contract {{.*}} : tensor<112x64xf32>
// CHECK-NEXT: graph.view(%[[Y]]) {{.*}} -> ({{.*}}d1 * 16{{.*}} - 16, d2)
