// RUN: ttc opt -p guard-math %s | filecheck %s
// RUN: ttc opt -p guard-math{target=n150} %s | filecheck %s --check-prefix WORMHOLE

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @shows() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %s = block.map "logistic"(%a) : !f
  block.store(%y, %s) {access = #all}
}
// CHECK:      %[[NAN:.*]] = block.map "isnan"(%a)
// CHECK-NEXT: %[[S:.*]] = block.map "logistic"(%a)
// CHECK-NEXT: block.map "select"(%[[NAN]], %a, %[[S]])

dispatch.func @hidden() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %s = block.map "logistic"(%a) : !f
  block.store(%y, %s) {access = #all}
}
// CHECK:      block.load
// CHECK-NEXT: block.map "logistic"
// CHECK-NEXT: block.store

dispatch.func @least_integer() {unit = tile} do {
^bb0(%x: tensor<32x32xi32, #tiled>, %y: tensor<32x32xi32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %n = block.load(%x) {access = #all} : !block.tiles<i32 [] (i, j)>
  %r = block.map "rem"(%n, %n) : !block.tiles<i32 [] (i, j)>
  block.store(%y, %r) {access = #all}
}
// CHECK:    block.map "rem"(%n, %n)
// WORMHOLE: %[[MOVED:.*]] = block.map "add"(%n,
// WORMHOLE-NEXT: block.map "rem"(%[[MOVED]],
