// RUN: ttc opt -p unroll-and-jam --split-input-file %s | filecheck %s

// Two formats would take a change for each tile. Two tiles now share it, in half of DST.
program.kernels @f() {semaphores = 0} do {
  %half = cb.buffer "half"() {format = bfloat16, pages = 6} : !cb.buffer
  %word = cb.buffer "word"() {format = float32, pages = 6, unpack_to_dest} : !cb.buffer
  %out = cb.buffer "out"() {format = float32, pages = 6} : !cb.buffer
  program.kernel compute() do {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c6 = arith.constant 6 : i32
    scf.for %i = %c0 to %c6 step %c1 : i32 {
      tile.tile_regs_acquire()
      tile.copy_tile(%half, %i, 0)
      tile.copy_tile(%word, %i, 1)
      tile.add_binary_tile(0, 1, 0)
      tile.tile_regs_commit()
      tile.tile_regs_wait()
      tile.pack_tile(0, %out)
      tile.tile_regs_release()
    }
  }
}
// CHECK-NOT:  dst_full_sync
// CHECK:      scf.for %[[I:.*]] = %c0 to %c3
// CHECK-NEXT:   tile.tile_regs_acquire
// CHECK-NEXT:   scf.for %[[N:.*]] = %c0 to %c2
// CHECK-NEXT:     tile.copy_tile(%half, %[[I]] * 2 + %[[N]], %[[N]])
// CHECK-NEXT:   }
// CHECK-NEXT:   scf.for %[[M:.*]] = %c0 to %c2
// CHECK-NEXT:     tile.copy_tile(%word, %[[I]] * 2 + %[[M]], %[[M]] + 2)
// CHECK-NEXT:     tile.add_binary_tile(%[[M]], %[[M]] + 2, %[[M]])
// CHECK-NEXT:   }
// CHECK-NEXT:   tile.tile_regs_commit

// -----
// A loop that needs no init is left alone.
program.kernels @f() {semaphores = 0} do {
  %in = cb.buffer "in"() {format = bfloat16, pages = 4} : !cb.buffer
  %out = cb.buffer "out"() {format = bfloat16, pages = 4} : !cb.buffer
  program.kernel compute() do {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      tile.tile_regs_acquire()
      tile.copy_tile(%in, %i, 0)
      tile.exp_tile(0)
      tile.tile_regs_commit()
      tile.tile_regs_wait()
      tile.pack_tile(0, %out)
      tile.tile_regs_release()
    }
  }
}
// CHECK:     tile.tile_regs_release
// CHECK:     scf.for
// CHECK-NOT: scf.for
