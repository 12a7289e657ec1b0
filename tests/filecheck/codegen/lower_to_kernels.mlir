// RUN: ttc opt -p lower-to-kernels %s | ttc opt | filecheck %s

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
// CHECK:      program.kernels @matmul() {grid = [2, 2], semaphores = 4}
// CHECK:      cb.buffer "cb_in0"() {format = bfloat16, pages = 8}
// CHECK:      cb.buffer "cb_contract0"() {format = float32, pages = 4, unpack_to_dest}

// CHECK:      program.kernel reader
// CHECK:      noc.noc_async_read(
// CHECK:      noc.noc_async_read_barrier()

// CHECK:      program.kernel compute
// CHECK:      cb.cb_wait_front(%cb_in0, 4)
// CHECK:      tile.pack_reconfig_l1_acc(%k_block{{.*}})
// CHECK:      tile.matmul_block(%cb_in0, %cb_in1, %[[K:[a-z_0-9]+]], %[[K]] * 2, 0, 0, 2, 2, 2)
// CHECK:      cb.cb_pop_front(%cb_in0, 4)

// CHECK:      program.kernel writer
// CHECK:      noc.noc_async_write_multicast({{.*}}, 8192, 1, 1)
// CHECK:      noc.noc_async_write(
// CHECK:      noc.noc_async_writes_flushed()
// CHECK-NEXT: cb.cb_pop_front(%cb_out0, 4)
