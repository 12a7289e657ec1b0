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
