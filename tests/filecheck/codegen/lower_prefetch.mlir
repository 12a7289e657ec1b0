// RUN: ttc opt -p lower-prefetch %s | filecheck %s

!dram = tensor<64x512xbf16, #layout.tensor<order = tiled>>
!l1 = tensor<64x512xbf16, #layout.tensor<order = tiled, l1_grid = [11, 10]>>
program.kernels @f() {grid = [2, 1], prefetch = 0, semaphores = 0} do {
^bb0(%w: !dram, %copy: !l1):
  program.kernel reader() do {
    noc.noc_async_read_barrier()
  }
}

// Each core takes 16 pages, 8 at a time.
// CHECK:      cb.buffer "cb_prefetch"() {format = uint32, pages = 4}
// CHECK:      noc_async_read_barrier
// CHECK:      scf.for %round = %c0 to %c2
// CHECK-NEXT: scf.for %slot = %c0 to %c8
// CHECK:      noc.address(%w,
// CHECK-NEXT: noc_async_read(
// CHECK:      noc_async_read_barrier
// CHECK:      noc.address(%copy,
// CHECK-NEXT: noc_async_write(
// CHECK:      noc_async_write_barrier

program.kernels @loads_in_the_writer() {grid = [2, 1], prefetch = 0, semaphores = 0} do {
^bb0(%w: !dram, %copy: !l1):
  program.kernel writer() do {
    noc.noc_async_read_barrier()
  }
}

// CHECK-LABEL: @loads_in_the_writer
// CHECK:       program.kernel reader()
// CHECK:       noc_async_write_barrier
// CHECK:       program.kernel writer()
