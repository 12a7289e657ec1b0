// RUN: ttc opt -p repeat-vectors %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!scores = !block.tiles<f32 [k] (i, k)>
!row = !block.tiles<f32 [] (i)>
!out = !block.tiles<f32 [] (i, j)>
dispatch.func @attention() {unit = tile} do {
^bb0(%x: tensor<32x64xf32, #tiled>, %w: tensor<64x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 64, iterator_type = reduction, tile_size = 32}
  %s = block.load(%x) {access = #graph.access<(i: 32, k: 64) -> (i, k)>} : !scores
  %v = block.load(%w) {access = #graph.access<(j: 32, k: 64) -> (k, j)>} : !block.tiles<bf16 [k] (k, j)>
  %one = block.splat "1"() : !block.tiles<f32 [] (i, k)>
  %ones = block.pack(%one) : !block.tiles<f32 [] (i, k)>
  %top = block.pool "max"(%s, %ones) {over = ["k"]} : !row
  %tops = block.broadcast(%top) : !block.tiles<f32 [] (i, k)>
  %shifted = block.eltwise "sub"(%s, %tops) : !scores
  %e = block.map "exp"(%shifted) : !scores
  %terms = block.pack(%e) : !block.tiles<bf16 [k] (i, k)>
  %product = block.contract(%terms, %v) {over = ["k"]} : !out
  %0 = block.reduce_across "add"(%e) {over = ["k"]} : !block.tiles<f32 [] (i, k)>
  %1 = block.transpose(%0) : !block.tiles<f32 [] (k, i)>
  %sum = block.reduce_within "add"(%1) : !row
  %inverse = block.map "recip"(%sum) : !row
  %scale = block.broadcast(%inverse) : !out
  %result = block.map "mul"(%product, %scale) : !out
  block.store(%y, %result) {access = #graph.access<(i: 32, j: 32) -> (i, j)>}
}
// CHECK:      %[[TOP:.*]] = block.pool "max"(%s, %ones) {{.*}} (i, k)>
// CHECK-NEXT: %[[TOPS:.*]] = block.eltwise "add"(%{{.*}}, %[[TOP]]) {column}
// CHECK-NEXT: block.eltwise "sub"(%s, %[[TOPS]])
// CHECK:      %product = block.contract(%terms, %v)
// CHECK:      %[[SUM:.*]] = block.contract(%terms, %{{.*}}) {{.*}} (i, j)>
// CHECK-NEXT: %[[SCALE:.*]] = block.map "recip"(%[[SUM]])
// CHECK-NEXT: block.map "mul"(%product, %[[SCALE]])

// A vector that is stored stays one.
dispatch.func @stored() {unit = tile} do {
^bb0(%x: tensor<32x64xf32, #tiled>, %y: tensor<32xbf16, #layout.tensor<order = row_major>>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 64, iterator_type = reduction, tile_size = 32}
  %s = block.load(%x) {access = #graph.access<(i: 32, k: 64) -> (i, k)>} : !scores
  %one = block.splat "1"() : !block.tiles<f32 [] (i, k)>
  %ones = block.pack(%one) : !block.tiles<f32 [] (i, k)>
  %top = block.pool "max"(%s, %ones) {over = ["k"]} : !row
  block.store(%y, %top) {access = #graph.access<(i: 32) -> (i)>}
}
// CHECK: @stored
// CHECK: %top = block.pool "max"(%s, %ones) {{.*}} (i)>
