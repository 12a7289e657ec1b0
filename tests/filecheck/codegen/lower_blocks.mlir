// RUN: ttc opt -p lower-blocks %s | filecheck %s

!t = tensor<64x64xf32, #layout.tensor<order = tiled>>
!f = !block.tiles<f32 [i, j] (i, j)>
#all = #graph.access<(i: 64, j: 64) -> (i, j)>
#row = #cb.shape<axes = [i, j], tiles = [1, 2], tile_sizes = [32, 32]>
program.kernels @f() {semaphores = 0} do {
^bb0(%in: !t, %out: !t):
  %a = cb.buffer "a"() {format = float32, pages = 2} : !cb.buffer
  %b = cb.buffer "b"() {format = float32, pages = 2} : !cb.buffer
  program.kernel reader() do {
    cb.read(%in, %a, 1, 0) {access = #all, shape = #row, tiles = !f}
    noc.noc_async_read_barrier()
  }
  program.kernel compute() do {
    block.stage() {axes = ["j"], tiles = [2]} do {
    ^bb0(%j: i32):
      %x = cb.unpack(%a, %j) : !f
      %e = block.map "exp"(%x) : !f
      %t = block.map "tanh"(%e) : !f
      %s = block.map "add"(%e, %t) : !f
      %total = block.reduce_across "add"(%s) {over = ["j"]} : !block.tiles<f32 [i] (i, j)>
      %root = block.map "sqrt"(%total) : !block.tiles<f32 [i] (i, j)>
      cb.pack(%b, 0, %root)
    }
  }
  program.kernel writer() do {
    cb.write(%out, %b, 0, 0) {access = #all, shape = #row, tiles = !f, waits}
  }
}

// CHECK:      scf.for %[[J:[a-z_0-9]+]]
// CHECK-NEXT:   %[[PAGE:.*]] = noc.address(%in, %[[J]] + 2, 0)
// CHECK-NEXT:   noc.noc_async_read(%[[PAGE]], %a_l1 + %[[J]] * 4096, 4096)

// A value that is needed again is copied, and what follows the sum runs once.
// CHECK:      tile.tile_regs_acquire()
// CHECK:      scf.for
// CHECK:        tile.exp_tile(%[[E:.*]])
// CHECK:        tile.copy_dest_values<{{.*}}>(%[[E]], %[[T:.*]])
// CHECK-NEXT:   tile.tanh_tile(%[[T]])
// CHECK-NEXT:   tile.add_binary_tile(%[[E]], %[[T]], %[[E]])
// CHECK-NEXT:   tile.add_binary_tile(%[[SUM:.*]], %[[E]],
// CHECK-NEXT: }
// CHECK-NEXT: tile.sqrt_tile(%[[SUM]])

// CHECK:      cb.cb_wait_front(%b, {{.*}} + 1)
// CHECK:      noc.noc_async_write(
// CHECK:      noc.noc_async_writes_flushed()
// CHECK-NEXT: noc.noc_async_write_barrier()

// The reader fetches a length for compute, which reads it outside the loop.
program.kernels @length() {semaphores = 0} do {
^bb0(%n: tensor<4xi32, #layout.tensor<order = row_major>>):
  %b = cb.buffer "b"() {format = int32, pages = 2} : !cb.buffer
  program.kernel reader() do {
    noc.noc_async_read_barrier()
  }
  program.kernel compute() do {
    block.stage() {axes = ["j"], tiles = [2]} do {
    ^bb0(%j: i32):
      %word = block.fill(%n[3] + %j) : !block.tiles<i32 [j] (i, j)>
      cb.pack(%b, %j, %word)
    }
  }
}
// CHECK:      noc.noc_async_read(%{{.*}}, %n_l1, 64)
// CHECK:      cb.cb_push_back(%reader_n, 1)
// CHECK:      cb.cb_wait_front(%reader_n, 1)
// CHECK:      %length = cb.value(%reader_n, 3)
// CHECK-NEXT: scf.for
// CHECK:      cb.cb_pop_front(%reader_n, 1)
