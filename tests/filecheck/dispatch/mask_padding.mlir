// RUN: ttc opt -p mask-padding %s | filecheck %s

!row = !block.tiles<f32 [k] (k)>
!one = !block.tiles<f32 [] (k)>
dispatch.func @f() {unit = tile} do {
^bb0(%x: tensor<40xf32, #layout.tensor<order = row_major>>):
  dispatch.axis "k"() {extent = 40, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(k: 40) -> (k)>} : !row
  %top = block.reduce_across "max"(%a) {over = ["k"]} : !one
  %e = block.map "exp"(%a) : !row
  %sum = block.reduce_across "add"(%e) {over = ["k"]} : !one
  %both = block.map "add"(%top, %sum) : !one
  block.store(%x, %both) {access = #graph.access<(k: 40) -> (k)>}
}

// CHECK:      %a = block.load(%x) {access = #graph.access<(k: 64) -> (k) if (39 - k)>, fill = "-inf"}
// CHECK-NEXT: block.reduce_across "max"(%a)
// CHECK:      %[[VALID:.*]] = block.map "ge"
// CHECK-NEXT: %[[ZERO:.*]] = block.splat "0"
// CHECK-NEXT: %[[MASKED:.*]] = block.map "select"(%[[VALID]], %e, %[[ZERO]])
// CHECK-NEXT: block.reduce_across "add"(%[[MASKED]])

// Where all tiles have the same padding, it is masked once, after they are summed.
!tiles = !block.tiles<f32 [n] (k)>
dispatch.func @alike() {unit = tile} do {
^bb0(%x: tensor<8x7xf32, #layout.tensor<order = row_major>>):
  dispatch.axis "n"() {extent = 8, iterator_type = reduction, tile_size = 1}
  dispatch.axis "k"() {extent = 7, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(n: 8, k: 7) -> (n, k)>} : !tiles
  %e = block.map "exp"(%a) : !tiles
  %sum = block.reduce_across "add"(%e) {over = ["n", "k"]} : !one
  block.store(%x, %sum) {access = #graph.access<(k: 7) -> (0, k)>}
}

// CHECK:      dispatch.func @alike
// CHECK:      %e = block.map "exp"
// CHECK-NEXT: %[[SUM:.*]] = block.reduce_across "add"(%e)
// CHECK:      block.map "select"(%{{.*}}, %[[SUM]], %{{.*}})
