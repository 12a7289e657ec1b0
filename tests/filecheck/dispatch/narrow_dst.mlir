// RUN: ttc opt -p 'narrow-dst{precision="fast"}' %s | filecheck %s
// RUN: ttc opt -p narrow-dst %s | filecheck %s --check-prefix DEFAULT

// DEFAULT-NOT: dst_in_bf16
// DEFAULT:     @scores

#tiled = #layout.tensor<order = tiled>
!narrow = tensor<32x32xbf16, #tiled>
!sums = !block.tiles<f32 [] (i, j)>
#out = #graph.access<(i: 32, j: 32) -> (i, j)>

// CHECK: @layer() {dst_in_bf16,
// CHECK: block.map "tanh"(%p) {in_bf16}
dispatch.func @layer() {unit = tile} do {
^bb0(%x: !narrow, %w: !narrow, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 32, k: 32) -> (k, j)>} : !block.tiles<bf16 [] (k, j)>
  %p = block.contract(%a, %b) {in_bf16, over = ["k"]} : !sums
  %f = block.map "tanh"(%p) : !sums
  block.store(%y, %f) {access = #out}
}

// An exp would magnify the error of the sum.
// CHECK: @scores() {unit
dispatch.func @scores() {unit = tile} do {
^bb0(%x: !narrow, %w: !narrow, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 32, k: 32) -> (k, j)>} : !block.tiles<bf16 [] (k, j)>
  %p = block.contract(%a, %b) {in_bf16, over = ["k"]} : !sums
  %f = block.map "exp"(%p) : !sums
  block.store(%y, %f) {access = #out}
}
