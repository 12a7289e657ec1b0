// RUN: ttc opt -p tile-loops %s | ttc opt | filecheck %s
// RUN: ttc opt -p lower-to-kernels %s | ttc opt | filecheck %s --check-prefix KERNELS
// RUN: ttc opt -p tile-loops %s | ttc opt -p split-kernels | ttc opt -p lower-blocks | ttc opt -p lower-channels | filecheck %s --check-prefix KERNELS

#tiled = #layout.tensor<order = tiled>
!t = tensor<128x128xbf16, #tiled>
dispatch.func @matmul() {grid = [2, 2], plan = #dispatch.plan<blocks = [2, 2, 2], work_grid = [2, 2], inner = [j]>, unit = tile} do {
^bb0(%x: !t, %w: !t, %y: !t):
  dispatch.axis "i"() {extent = 128, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 128, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 128, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 128, k: 128) -> (i, k)>, multicast = inner} : !block.tiles<bf16 [i, k] (i, k)>
  %b = block.load(%w) {access = #graph.access<(j: 128, k: 128) -> (k, j)>} : !block.tiles<bf16 [j, k] (k, j)>
  %c = block.contract(%a, %b) {over = ["k"]} : !block.tiles<f32 [i, j] (i, j)>
  block.store(%y, %c) {access = #graph.access<(i: 128, j: 128) -> (i, j)>}
}

// Inputs are double-buffered, and partial sums are f32.
// CHECK:      cb.buffer "cb_in0"() {format = bfloat16, pages = 8}
// CHECK:      cb.buffer "cb_contract0"() {format = float32, pages = 4, unpack_to_dest}
// CHECK:      scf.for %k_block
// CHECK-NEXT:   cb.read(%in0, %cb_in0, %y * 2, %k_block * 2) {{.*}} kernel = writer, multicast = row
// CHECK-NEXT:   cb.read(%in1, %cb_in1, %k_block * 2, %x * 2) {{.*}} kernel = reader, shape
// CHECK-NEXT:   block.stage(%k_block) {axes = ["i", "j", "k"], tiles = [2, 2, 2]}
// CHECK:          cb.unpack(%cb_in1, %k * 2 + %j)
// CHECK-NEXT:     block.contract
// CHECK-NEXT:     cb.pack(%cb_contract0, %i * 2 + %j,
// CHECK:      block.stage() {axes = ["i", "j"]
// CHECK:      cb.write(%out0, %cb_out0, %y * 2, %x * 2)

// KERNELS:      program.kernels @matmul() {grid = [2, 2], semaphores = 3}
// KERNELS:      program.kernel reader
// KERNELS:      noc.noc_async_read(
// KERNELS:      program.kernel compute
// KERNELS:      tile.pack_reconfig_l1_acc(%k_block{{.*}})
// KERNELS:      tile.matmul_block(%cb_in0, %cb_in1, %[[K:[a-z_0-9]+]], %[[K]] * 2, 0, 0, 2, 2, 2)
// KERNELS:      program.kernel writer
// KERNELS:      noc.noc_async_write_multicast({{.*}}, 8192, 1, 1)
// KERNELS:      noc.noc_async_write(

// The first step of a pipeline reads a block for all, and the others may have longer lengths.
!vector = tensor<i32, #layout.tensor<order = row_major>>
dispatch.func @held() {grid = [1, 1], plan = #dispatch.plan<blocks = [1, 1, 4], work_grid = [1, 1]>, reuse = #program.reuse<early = [0], held = [0], runs = 2>, unit = tile} do {
^bb0(%x: !t, %n: !vector, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "k"() {extent = 128, iterator_type = reduction, tile_size = 32}
  %a = block.load(%x) {access = #graph.access<(i: 32, k: 128) -> (i, k)>} : !block.tiles<bf16 [k] (i, k)>
  %b = block.load(%x) {access = #graph.access<(j: 32, k: 128) -> (k, j)>} : !block.tiles<bf16 [k] (k, j)>
  %c = block.contract(%a, %b) {needed = #graph.access<(k: 4) -> () if (clamp(op1[], 0, 128) - k * 32 - 1)>, over = ["k"]} : !block.tiles<f32 [] (i, j)>
  block.store(%y, %c) {access = #graph.access<(i: 32, j: 32) -> (i, j)>}
}
// CHECK:     @held
// CHECK:     cb.read({{.*}} held,
// CHECK-NOT: needed
// CHECK:     block.stage
