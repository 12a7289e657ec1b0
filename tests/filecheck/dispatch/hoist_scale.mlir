// RUN: ttc opt -p hoist-scale %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!scores = !block.tiles<f32 [j] (i, j)>
dispatch.func @f() {unit = tile} do {
^bb0(%q: tensor<32x32xbf16, #tiled>, %k: tensor<512x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 512, iterator_type = reduction, tile_size = 32}
  dispatch.axis "c"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%q) {access = #graph.access<(c: 32, i: 32) -> (i, c)>} : !block.tiles<bf16 [] (i, c)>
  %b = block.load(%k) {access = #graph.access<(c: 32, j: 512) -> (j, c)>} : !block.tiles<bf16 [j] (j, c)>
  %p = block.contract(%a, %b) {over = ["c"]} : !scores
  %c = block.splat "0.125"() : !block.tiles<f32 [] (i, j)>
  %s = block.map "mul"(%p, %c) : !scores
  %m = block.reduce_across "max"(%s) {over = ["j"]} : !block.tiles<f32 [] (i, j)>
  block.store(%q, %m) {access = #graph.access<(i: 32, j: 32) -> (i, j)>}
}

// CHECK:      %[[SCALED:.*]] = block.map "mul"{{.*}} (i, c)>
// CHECK-NEXT: %[[PACKED:.*]] = block.pack(%[[SCALED]]) : !block.tiles<bf16
// CHECK-NEXT: %[[SCORES:.*]] = block.contract(%[[PACKED]], %b)
// CHECK-NEXT: block.reduce_across "max"(%[[SCORES]])
