// RUN: ttc opt -p keep-bits %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @moved() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.map "convert"(%a) : !f
  %t = block.transpose(%b) : !block.tiles<f32 [] (j, i)>
  block.store(%y, %t) {access = #graph.access<(i: 32, j: 32) -> (j, i)>}
}
// CHECK:      %[[BITS:.*]] = block.load(%x) {{.*}} : !block.tiles<ui32
// CHECK-NEXT: %[[T:.*]] = block.transpose(%[[BITS]])
// CHECK-NEXT: block.store(%y, %[[T]])

dispatch.func @computed() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.map "convert"(%a) : !f
  %e = block.map "exp"(%b) : !f
  block.store(%y, %e) {access = #all}
}
// CHECK: block.load(%x) {{.*}} : !block.tiles<bf16
