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
