// RUN: ttc opt -p use-matrix-unit %s | filecheck %s
// RUN: ttc opt -p use-matrix-unit{fidelity=hifi2} %s | filecheck %s --check-prefix LOSSY

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @coarse() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !block.tiles<bf16 [] (j, k)>
  %c = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %p = block.contract(%c, %b) {accuracy = bf16, over = ["k"]} : !f
  %w = block.map "convert"(%a) : !f
  %s = block.map "add"(%p, %w) : !f
  block.store(%y, %s) {access = #all}
}
// CHECK: block.eltwise "add"(%p, %w)

// The source has this product in f32, and the sum can cancel down to its low bits.
dispatch.func @cancels() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !block.tiles<bf16 [] (j, k)>
  %c = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %p = block.contract(%c, %b) {over = ["k"]} : !f
  %w = block.map "convert"(%a) : !f
  %s = block.map "add"(%p, %w) : !f
  block.store(%y, %s) {access = #all}
}
// CHECK: block.map "add"(%p, %w)

dispatch.func @precise() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xf32, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !block.tiles<bf16 [] (j, k)>
  %c = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %p = block.contract(%c, %b) {over = ["k"]} : !f
  %w = block.map "convert"(%a) : !f
  %s = block.map "add"(%p, %w) : !f
  block.store(%y, %s) {access = #all}
}
// CHECK: block.map "add"(%p, %w)

// At HiFi2 the product has lost more than the matrix unit would.
// LOSSY-LABEL: @cancels
// LOSSY:       block.eltwise "add"(%p, %w)

// A difference has room for the logarithm of only one scale.
dispatch.func @scales() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 32, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !block.tiles<bf16 [] (j, k)>
  %c = block.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !block.tiles<bf16 [] (i, k)>
  %p = block.contract(%c, %b) {accuracy = bf16, over = ["k"]} : !f
  %w = block.map "convert"(%a) : !f
  %d = block.map "sub"(%p, %w) {accuracy = bf16} : !f
  %e = block.map "exp"(%d) : !f
  %half = block.splat "0.5"() : !f
  %once = block.map "mul"(%e, %half) : !f
  %twice = block.map "mul"(%once, %half) : !f
  block.store(%y, %twice) {access = #all}
}
// CHECK:      block.eltwise "sub"(%p, %w, %{{[0-9]+}}, %{{[0-9]+}}) :
// CHECK-NEXT: block.map "exp"
// CHECK-NEXT: %twice = block.map "mul"
