// RUN: ttc opt -p split-work{target=n150} %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!t = tensor<2048x2048xbf16, #tiled>
dispatch.func @matmul() {unit = tile} do {
^bb0(%x: !t, %w: !t, %y: !t):
  dispatch.axis "i"() {extent = 2048, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 2048, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 2048, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 2048, k: 2048) -> (i, k)>} : !block.tiles<bf16 [i, k] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 2048, k: 2048) -> (k, j)>} : !block.tiles<bf16 [j, k] (k, j)>
  %c = block.contract(%a, %b) {over = ["k"]} : !block.tiles<f32 [i, j] (i, j)>
  block.store(%y, %c) {access = #graph.access<(i: 2048, j: 2048) -> (i, j)>}
}

// CHECK: dispatch.func @matmul() {plan = #dispatch.plan<blocks = [{{[2-8]}}, {{[2-8]}}, {{[0-9]+}}], work_grid = [8, 8], inner = [j]>

// Five values are alive at once, which is more than half of DST holds.
!v = !block.tiles<f32 [i, j] (i, j)>
!f = tensor<2048x2048xf32, #tiled>
dispatch.func @crowded() {unit = tile} do {
^bb0(%x: !f, %y: !f):
  dispatch.axis "i"() {extent = 2048, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 2048, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 2048, j: 2048) -> (i, j)>} : !v
  %b = block.map "exp"(%a) : !v
  %c = block.map "exp"(%b) : !v
  %d = block.map "exp"(%c) : !v
  %e = block.map "exp"(%d) : !v
  %f = block.map "exp"(%e) : !v
  %g = block.map "add"(%f, %e) : !v
  %h = block.map "add"(%g, %d) : !v
  %k = block.map "add"(%h, %c) : !v
  %l = block.map "add"(%k, %b) : !v
  block.store(%y, %l) {access = #graph.access<(i: 2048, j: 2048) -> (i, j)>}
}

// CHECK: dispatch.func @crowded() {{.*}}dst = whole>
