// RUN: ttc opt -p stream-softmax %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!row = !block.tiles<f32 [k] (i)>
!one = !block.tiles<f32 [] (i)>
dispatch.func @f() {unit = tile} do {
^bb0(%x: tensor<4096x32xf32, #tiled>, %y: tensor<32xf32, #layout.tensor<order = row_major>>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 4096, iterator_type = reduction, tile_size = 1}
  %s = block.load(%x) {access = #graph.access<(i: 32, k: 4096) -> (k, i)>} : !row
  %m = block.reduce_across "max"(%s) {over = ["k"]} : !one
  %d = block.map "sub"(%s, %m) : !row
  %e = block.map "exp"(%d) : !row
  %t = block.reduce_across "add"(%e) {over = ["k"]} : !one
  block.store(%y, %t) {access = #graph.access<(i: 32) -> (i)>}
}

// CHECK:      dispatch.func @f()
// CHECK-NOT:  per_block
// CHECK:      dispatch.func @f_online() {{.*}}variant_of = @f
// CHECK:      %[[BLOCK:.*]] = block.reduce_across "max"(%{{.*}}) {over = ["k"], per_block}
// CHECK-NEXT: %[[BEFORE:.*]] = block.carry "max"(%[[BLOCK]])
// CHECK-NEXT: %[[TOP:.*]] = block.map "max"(%[[BEFORE]], %[[BLOCK]])
// CHECK-NEXT: block.map "sub"(%[[BEFORE]], %[[TOP]])
// CHECK-NEXT: %[[DECAY:.*]] = block.map "exp"
// CHECK:      %[[SUM:.*]] = block.reduce_across "add"{{.*}} per_block}
// CHECK-NEXT: block.merge "add"(%[[SUM]], %[[DECAY]])
