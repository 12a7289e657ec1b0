// RUN: ttc opt -p recognise-functions %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @coarse() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %one = block.splat "1"() : !f
  %n = block.map "neg"(%a) : !f
  %e = block.map "exp"(%n) : !f
  %d = block.map "add"(%one, %e) : !f
  %s = block.map "div"(%one, %d) : !f
  %p = block.map "mul"(%a, %s) : !f
  block.store(%y, %p) {access = #all}
}
// CHECK:      block.load
// CHECK-NEXT: block.map "silu"(%a)
// CHECK-NEXT: block.store

dispatch.func @precise() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %one = block.splat "1"() : !f
  %n = block.map "neg"(%a) : !f
  %e = block.map "exp"(%n) : !f
  %d = block.map "add"(%one, %e) : !f
  %s = block.map "div"(%one, %d) : !f
  %p = block.map "mul"(%a, %s) : !f
  block.store(%y, %p) {access = #all}
}
// CHECK:      %[[S:.*]] = block.map "logistic"(%a)
// CHECK-NEXT: block.map "mul"(%a, %[[S]])
