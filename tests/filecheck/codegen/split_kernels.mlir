// RUN: ttc opt -p split-kernels %s | filecheck %s

!t = tensor<64x64xf32, #layout.tensor<order = tiled>>
!f = !block.tiles<f32 [i, j] (i, j)>
#all = #graph.access<(i: 64, j: 64) -> (i, j)>
#row = #cb.shape<axes = [i, j], tiles = [1, 2], tile_sizes = [32, 32]>
program.kernels @column_sums() {grid = [1, 4], semaphores = 0} do {
^bb0(%in: !t, %out: !t):
  %a = cb.buffer "a"() {format = float32, pages = 4} : !cb.buffer
  %late = cb.buffer "late"() {format = float32, pages = 2} : !cb.buffer
  %sum = cb.buffer "sum"() {format = float32, pages = 4} : !cb.buffer
  %b = cb.buffer "b"() {format = float32, pages = 2} : !cb.buffer
  program.schedule() do {
  ^bb0(%x: i32, %y: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    cb.read(%in, %late, 0, 0) {access = #all, shape = #row, tiles = !f, prefetch = 0, count = 1}
    block.stage() {axes = ["j"], tiles = [2]} do {
    ^bb0(%j: i32):
      %zero = block.fill(0) : !f
      cb.pack(%sum, %j, %zero)
    }
    scf.for %trip = %c0 to %c2 step %c1 : i32 {
      cb.read(%in, %a, %trip, 0) {access = #all, shape = #row, tiles = !f, multicast = column}
      block.stage(1) {axes = ["j"], tiles = [2]} do {
      ^bb0(%j: i32):
        %term = cb.unpack(%a, %j) : !f
        %total = block.reduce_across "add"(%term) {over = ["i"]} : !block.tiles<f32 [j] (i, j)>
        cb.pack(%sum, %j, %total)
      }
    }
    block.stage() {axes = ["j"], tiles = [2]} do {
    ^bb0(%j: i32):
      %p = cb.unpack(%sum, %j) : !f
      %q = cb.unpack(%late, %j) : !f
      %r = block.map "mul"(%p, %q) : !f
      cb.pack(%b, %j, %r)
    }
    cb.write(%out, %b, 0, 0) {access = #all, shape = #row, tiles = !f}
  }
}

// One core reads for its column, and what is needed after the loop is read during it.
// CHECK:      program.kernel reader
// CHECK:      %[[TO:.*]] = noc.channel({{.*}}, 0) {includes_self, {{.*}} size = [1, 4]}
// CHECK:      cb.cb_reserve_back(%late, 2)
// CHECK:      scf.for %[[TRIP:[a-z_0-9]+]]
// CHECK:        noc.receive(
// CHECK:        cb.read(%in, %a,
// CHECK-NEXT:   noc.noc_async_read_barrier()
// CHECK-NEXT:   noc.send(%[[TO]], %a_l1, 8192)
// CHECK:        noc.wait(
// CHECK:        cb.cb_push_back(%a, 2)
// CHECK-NEXT:   cb.read(%in, %late, 0, 0, %late_l1, %[[TRIP]])
// CHECK-NEXT: }
// CHECK-NEXT: noc.noc_async_read_barrier()
// CHECK-NEXT: cb.cb_push_back(%late, 2)

// Each trip replaces the block of the total.
// CHECK:      program.kernel compute
// CHECK:      cb.cb_push_back(%sum, 2)
// CHECK-NEXT: scf.for
// CHECK-NEXT:   cb.cb_wait_front(%a, 2)
// CHECK-NEXT:   cb.cb_wait_front(%sum, 2)
// CHECK-NEXT:   cb.cb_reserve_back(%sum, 2)
// CHECK:        cb.cb_push_back(%sum, 2)
// CHECK-NEXT:   cb.cb_pop_front(%sum, 2)
// CHECK-NEXT:   cb.cb_pop_front(%a, 2)
// CHECK:      cb.cb_wait_front(%late, 2)
// CHECK:      cb.pack(%b, {{.*}}) {pushes}
// CHECK:      cb.cb_pop_front(%sum, 2)

// CHECK:      program.kernel writer
// CHECK-NEXT: cb.write({{.*}} waits}
// CHECK-NEXT: cb.cb_pop_front(%b, 2)

program.kernels @shared() {grid = [1, 1], semaphores = 0} do {
^bb0(%in: !t, %out: !t):
  %block = cb.buffer "block"() {format = float32, pages = 4} : !cb.buffer
  program.schedule() do {
  ^bb0(%x: i32, %y: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c2 = arith.constant 2 : i32
    scf.for %trip = %c0 to %c2 step %c1 : i32 {
      cb.read(%in, %block, %trip, 0) {access = #all, shape = #row, tiles = !f, shared = 1}
      cb.write(%out, %block, %trip, 0) {access = #all, shape = #row, tiles = !f}
    }
  }
}

// The writer reads its share a trip ahead, and the reader copies that into the block.
// CHECK:      %block_share = cb.buffer "block_share"() {format = float32, pages = 1}
// CHECK:      cb.read(%in, %block, {{.*}} count = 1
// CHECK-NEXT: cb.cb_wait_front(%block_share, 1)
// CHECK:      noc.noc_async_read(%share, %block_l1 + 4096, 4096)
// CHECK:      program.kernel writer
// CHECK:      cb.read(%in, %block_share,
// CHECK:      scf.for
// CHECK:        cb.read(%in, %block_share,
// CHECK:        cb.cb_push_back(%block_share, 1)
// CHECK-NEXT:   cb.write(%out, %block,
