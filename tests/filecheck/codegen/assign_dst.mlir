// RUN: ttc opt -p assign-dst %s | filecheck %s

program.kernels @reused() {semaphores = 0} do {
  program.kernel compute() do {
    %a = tile.slot() : i32
    %b = tile.slot() : i32
    tile.add_binary_tile(%a, %b, %a)
    %c = tile.slot() : i32
    tile.mul_binary_tile(%a, %c, %c)
  }
}
// CHECK:      @reused() {semaphores
// CHECK:      tile.add_binary_tile(0, 1, 0)
// CHECK-NEXT: tile.mul_binary_tile(0, 1, 1)

program.kernels @crowded() {semaphores = 0} do {
  program.kernel compute() do {
    %a = tile.slot() : i32
    %b = tile.slot() : i32
    %c = tile.slot() : i32
    %d = tile.slot() : i32
    %e = tile.slot() : i32
    tile.where_tile(%a, %b, %c, %d)
    tile.add_binary_tile(%d, %e, %d)
  }
}
// CHECK: @crowded() {dst_full_sync
// CHECK: tile.add_binary_tile(3, 4, 3)
