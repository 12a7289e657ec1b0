// RUN: ttc opt -p tilize-rows %s | filecheck %s

#flat = #layout.tensor<order = row_major>
!f = !block.tiles<f32 [j] (i, j)>
#all = #graph.access<(i: 32, j: 64) -> (i, j)>
dispatch.func @both() {unit = tile} do {
^bb0(%x: tensor<32x128xf32, #flat>, %y: tensor<32x64xf32, #flat>, %z: tensor<32x64xf32, #layout.tensor<order = tiled>>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 64, iterator_type = parallel, tile_size = 32}
  %whole = block.load(%x) {access = #all} : !f
  %strided = block.load(%x) {access = #graph.access<(i: 32, j: 64) -> (i, j * 2)>} : !f
  %misaligned = block.load(%x) {access = #graph.access<(i: 32, j: 64) -> (i, j + 1)>} : !f
  %a = block.map "add"(%whole, %strided) : !f
  %b = block.map "add"(%a, %misaligned) : !f
  block.store(%y, %b) {access = #all}
  block.store(%z, %b) {access = #all}
}
// CHECK:      %[[ROWS:.*]] = block.load(%x) {{.*}}, rows}
// CHECK-NEXT: block.tilize(%[[ROWS]])
// CHECK-NOT:  rows}
// CHECK:      %[[OUT:.*]] = block.untilize(%b)
// CHECK-NEXT: block.store(%y, %[[OUT]]) {{.*}}, rows}
// CHECK-NEXT: block.store(%z, %b)
// CHECK-NOT:  rows}
