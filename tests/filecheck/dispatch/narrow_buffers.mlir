// RUN: ttc opt -p 'narrow-buffers{precision="fast"}' %s | filecheck %s
// RUN: ttc opt -p narrow-buffers %s | filecheck %s --check-prefix DEFAULT

// DEFAULT-NOT: in_bf16
// DEFAULT:     @to_f32

#tiled = #layout.tensor<order = tiled>
!narrow = tensor<32x32xbf16, #tiled>
!sums = !block.tiles<f32 [] (i, j)>
#out = #graph.access<(i: 32, j: 32) -> (i, j)>

// CHECK: block.contract(%a, %b) {in_bf16,
dispatch.func @to_bf16() {unit = tile} do {
^bb0(%x: !narrow, %w: !narrow, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 32, k: 32) -> (k, j)>} : !block.tiles<bf16 [] (k, j)>
  %p = block.contract(%a, %b) {over = ["k"]} : !sums
  %f = block.map "tanh"(%p) : !sums
  block.store(%y, %f) {access = #out}
}

// CHECK: block.contract(%a, %b) {over
dispatch.func @to_f32() {unit = tile} do {
^bb0(%x: !narrow, %w: !narrow, %y: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 32, k: 32) -> (k, j)>} : !block.tiles<bf16 [] (k, j)>
  %p = block.contract(%a, %b) {over = ["k"]} : !sums
  %f = block.map "tanh"(%p) : !sums
  block.store(%y, %f) {access = #out}
}
