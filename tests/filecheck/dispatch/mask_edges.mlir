// RUN: ttc opt -p mask-edges %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [j] (i, j)>
#all = #graph.access<(i: 32, j: 70) -> (i, j)>
dispatch.func @masks() {unit = tile} do {
^bb0(%x: tensor<32x70xf32, #tiled>, %y: tensor<32x70xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 70, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %zero = block.splat "0"() : !block.tiles<f32 [] (i, j)>
  %place = block.index() {access = #graph.access<(j: 96) -> (0 - j mod 32)>} : !block.tiles<i32 [] (i, j)>
  %bound = block.index() {access = #graph.access<(j: 96) -> (j floordiv 32 * 32 - 69)>} : !block.tiles<i32 [j] (i, j)>
  %inside = block.map "ge"(%place, %bound) : !block.tiles<i1 [j] (i, j)>
  %b = block.map "select"(%inside, %a, %zero) : !f
  %varies = block.index() {access = #graph.access<(j: 96) -> (j mod 7)>} : !block.tiles<i32 [j] (i, j)>
  %some = block.map "ge"(%place, %varies) : !block.tiles<i1 [j] (i, j)>
  %c = block.map "select"(%some, %b, %zero) : !f
  block.store(%y, %c) {access = #all}
}
// CHECK: %[[CUT:.*]] = block.splat "-5"
// CHECK: %[[PASSES:.*]] = block.map "ge"(%place, %[[CUT]])
// CHECK: %b = block.mask(%a, %[[PASSES]], %bound, %zero) {greatest = 0, least = -31}
// CHECK: block.map "select"(%some, %b, %zero)
