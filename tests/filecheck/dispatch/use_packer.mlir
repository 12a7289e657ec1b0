// RUN: ttc opt -p use-packer %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @both() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %narrow: tensor<32x32xbf16, #tiled>, %wide: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %r = block.map "relu"(%a) : !f
  block.store(%narrow, %r) {access = #all}
  block.store(%wide, %r) {access = #all}
}
// CHECK:      block.store(%narrow, %a) {{.*}} relu}
// CHECK-NEXT: block.store(%wide, %r)
// CHECK-NOT:  relu

!b = !block.tiles<bf16 [] (i, j)>
dispatch.func @operand() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %w: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %b = block.load(%w) {access = #graph.access<(k: 32, j: 32) -> (j, k)>} : !block.tiles<bf16 [] (j, k)>
  %r = block.map "relu"(%a) : !f
  %p = block.pack(%r) : !b
  %c = block.contract(%p, %b) {over = ["j"]} : !block.tiles<f32 [] (i, k)>
  block.store(%y, %c) {access = #graph.access<(i: 32, k: 32) -> (i, k)>}
}
// CHECK: dispatch.func @operand
// CHECK: block.pack(%a) {relu}
