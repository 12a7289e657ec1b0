// RUN: ttc opt -p 'throttle-matmuls{target="n150"}' %s | filecheck %s
// RUN: ttc opt -p throttle-matmuls %s | filecheck %s --check-prefix BLACKHOLE

// BLACKHOLE-NOT: throttle
// BLACKHOLE:     @no_product

// CHECK: @large() {{.*}}throttle = 1
program.kernels @large() {grid = [7, 7], semaphores = 0} do {
  %a = cb.buffer "a"() {format = bfloat16, pages = 4} : !cb.buffer
  program.kernel compute() do {
    tile.matmul_block(%a, %a, 0, 0, 0, 0, 1, 1, 1)
  }
}

// CHECK: @small() {grid = [8, 6], semaphores = 0}
program.kernels @small() {grid = [8, 6], semaphores = 0} do {
  %a = cb.buffer "a"() {format = bfloat16, pages = 4} : !cb.buffer
  program.kernel compute() do {
    tile.matmul_block(%a, %a, 0, 0, 0, 0, 1, 1, 1)
  }
}

// CHECK: @no_product() {grid = [8, 8], semaphores = 0}
program.kernels @no_product() {grid = [8, 8], semaphores = 0} do {
  %a = cb.buffer "a"() {format = bfloat16, pages = 4} : !cb.buffer
  program.kernel compute() do {
    tile.copy_tile(%a, 0, 0)
  }
}
