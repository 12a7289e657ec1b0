// RUN: ttc opt -p skip-masked %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [i, k] (i, k)>
!sum = !block.tiles<f32 [i] (i, k)>
#all = #graph.access<(i: 96, k: 96) -> (i, k)>
dispatch.func @triangles() {unit = tile} do {
^bb0(%x: tensor<96x96xf32, #tiled>):
  dispatch.axis "i"() {extent = 96, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 96, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %place = block.index() {access = #graph.access<(i: 96, k: 96) -> (i mod 32 - k mod 32)>} : !block.tiles<i32 [] (i, k)>
  %bound = block.index() {access = #graph.access<(i: 96, k: 96) -> (k floordiv 32 * 32 - i floordiv 32 * 32)>} : !block.tiles<i32 [i, k] (i, k)>
  %zero = block.splat "0"() : !block.tiles<f32 [] (i, k)>
  %least = block.splat "-inf"() : !block.tiles<f32 [] (i, k)>
  %zeroed = block.mask(%a, %place, %bound, %zero) {least = -31, greatest = 31} : !f
  %hidden = block.mask(%a, %place, %bound, %least) {least = -31, greatest = 31} : !f
  %0 = block.reduce_across "add"(%zeroed) {over = ["k"]} : !sum
  %1 = block.reduce_across "max"(%hidden) {over = ["k"]} : !sum
  %2 = block.reduce_across "max"(%zeroed) {over = ["k"]} : !sum
  %3 = block.reduce_across "add"(%hidden) {over = ["k"]} : !sum
}
// CHECK:      dispatch.axis "i"() {extent = 96, folded,
// CHECK:      "add"(%zeroed) {needed = #graph.access<(i: 3, k: 3) -> () if (i * 32 + 31 - k * 32)>
// CHECK-NEXT: "max"(%hidden) {needed =
// CHECK-NEXT: "max"(%zeroed) {over
// CHECK-NEXT: "add"(%hidden) {over

// A length of 0 hides every score, and then all tiles are needed.
dispatch.func @length() {unit = tile} do {
^bb0(%x: tensor<96x96xf32, #tiled>, %n: tensor<i32, #layout.tensor<order = row_major>>):
  dispatch.axis "i"() {extent = 96, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 96, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %place = block.index() {access = #graph.access<(k: 96) -> (0 - k mod 32)>} : !block.tiles<i32 [] (i, k)>
  %bound = block.index(%n) {access = #graph.access<(k: 96) -> (k floordiv 32 * 32 + 1 - clamp(op0[], 0, 96))>} : !block.tiles<i32 [k] (i, k)>
  %least = block.splat "-inf"() : !block.tiles<f32 [] (i, k)>
  %hidden = block.mask(%a, %place, %bound, %least) {least = -31, greatest = 0} : !f
  %0 = block.reduce_across "max"(%hidden) {over = ["k"]} : !sum
}
// CHECK: "max"(%hidden) {needed = {{.*}} if (clamp(op1[], 0, 96) - k * 32 - clamp(clamp(op1[], 0, 96) - 1, -1, 0) * 65 - 1)

// Where the later mask puts a number in the place of minus infinity, that may be the maximum.
dispatch.func @covered() {unit = tile} do {
^bb0(%x: tensor<96x96xf32, #tiled>):
  dispatch.axis "i"() {extent = 96, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 96, iterator_type = reduction, tile_size = 32}
  %place = block.index() {access = #graph.access<(i: 96, k: 96) -> (i mod 32 - k mod 32)>} : !block.tiles<i32 [] (i, k)>
  %bound = block.index() {access = #graph.access<(i: 96, k: 96) -> (k floordiv 32 * 32 - i floordiv 32 * 32)>} : !block.tiles<i32 [i, k] (i, k)>
  %key = block.index() {access = #graph.access<(k: 96) -> (k mod 32)>} : !block.tiles<i32 [] (i, k)>
  %start = block.index() {access = #graph.access<(k: 96) -> (70 - k floordiv 32 * 32)>} : !block.tiles<i32 [k] (i, k)>
  %one = block.splat "1"() : !block.tiles<f32 [] (i, k)>
  %least = block.splat "-inf"() : !block.tiles<f32 [] (i, k)>
  %low = block.splat "-2e30"() : !block.tiles<f32 [] (i, k)>
  %causal = block.mask(%one, %place, %bound, %least) {least = -31, greatest = 31} : !f
  %padded = block.mask(%causal, %key, %start, %low) {least = 0, greatest = 31} : !f
  %floor = block.splat "-3e38"() : !block.tiles<f32 [] (i, k)>
  %0 = block.reduce_across "max"(%padded) {over = ["k"]} : !sum
  %1 = block.map "max"(%0, %floor) : !sum
}
// CHECK: "max"(%padded) {over
