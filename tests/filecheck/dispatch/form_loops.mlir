// RUN: ttc opt -p form-loops %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
func.func private @row_sum(%x: tensor<64x96xf32, #tiled>) -> tensor<64xf32, #layout.tensor<order = row_major>> {
  %y = graph.reduce "add"(%x) {over = [1]} : tensor<64xf32, #layout.tensor<order = row_major>>
  func.return %y : tensor<64xf32, #layout.tensor<order = row_major>>
}
// CHECK:      dispatch.func @row_sum() {unit = tile}
// CHECK:      dispatch.axis "i0"() {extent = 64, iterator_type = parallel, tile_size = 32}
// CHECK-NEXT: dispatch.axis "k0"() {extent = 96, iterator_type = reduction, tile_size = 32}
// CHECK-NEXT: block.load{{.*}} : !block.tiles<f32 [i0, k0] (i0, k0)>
// CHECK-NEXT: block.reduce_across "add"
// CHECK-NEXT: block.transpose
// CHECK-NEXT: block.reduce_within "add"{{.*}} : !block.tiles<f32 [i0] (i0)>

func.func private @flat(%x: tensor<4096x3xf32, #layout.tensor<order = row_major>>) -> tensor<4096x3xf32, #layout.tensor<order = row_major>> {
  %y = graph.map "exp"(%x) : tensor<4096x3xf32, #layout.tensor<order = row_major>>
  func.return %y : tensor<4096x3xf32, #layout.tensor<order = row_major>>
}
// CHECK: dispatch.axis "i0"() {extent = 12288, iterator_type = parallel, tile_size = 1024}

func.func private @wide(%x: tensor<8xf64, #layout.tensor<order = row_major>>) -> tensor<8xf64, #layout.tensor<order = row_major>> {
  %y = graph.map "exp"(%x) : tensor<8xf64, #layout.tensor<order = row_major>>
  func.return %y : tensor<8xf64, #layout.tensor<order = row_major>>
}
// CHECK: dispatch.func @wide() {unit = scalar}

!square = tensor<64x32xf32, #tiled>
func.func private @running(%x: !square) -> !square {
  %y = graph.scan(%x) {dim = 1} : !square
  func.return %y : !square
}
// The vector unit sums down columns.
// CHECK:      block.transpose
// CHECK-NEXT: block.scan{{.*}} : !block.tiles<f32 [i0] (i1, i0)>
// CHECK-NEXT: block.transpose

!records = tensor<1x2x32x32xi32, #tiled>
func.func private @step(%x: !records) -> !records {
  %y = graph.exchange(%x) {access = #graph.access<(w: 1, n: 2, i: 32, j: 32) -> (0)>, distance = 1, keys = 1} : !records
  func.return %y : !records
}
// Partners lie in different tiles.
// CHECK: dispatch.axis "i0"() {extent = 2, iterator_type = parallel, tile_size = 1}
// CHECK: block.exchange({{.*}}) {along = "i0", distance = 1, keys = 1}
