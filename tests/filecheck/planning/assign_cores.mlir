// RUN: ttc opt -p assign-cores %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!t = tensor<512x512xbf16, #tiled>
dispatch.func @matmul() {plan = #dispatch.plan<blocks = [2, 2, 2], work_grid = [4, 8], inner = [j]>, unit = tile} do {
^bb0(%x: !t, %w: !t, %y: !t):
  dispatch.axis "i"() {extent = 512, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 512, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 512, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 512, k: 512) -> (i, k)>} : !block.tiles<bf16 [i, k] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 512, k: 512) -> (k, j)>} : !block.tiles<bf16 [j, k] (k, j)>
  %c = block.contract(%a, %b) {over = ["k"]} : !block.tiles<f32 [i, j] (i, j)>
  block.store(%y, %c) {access = #graph.access<(i: 512, j: 512) -> (i, j)>}
}

// CHECK: dispatch.func @matmul() {grid = [8, 4]
// CHECK: block.load(%x) {{.*}} multicast = inner}
// CHECK: block.load(%w) {{.*}} multicast = outer}
