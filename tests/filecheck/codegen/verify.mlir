// RUN: ttc opt -p verify --split-input-file --verify-diagnostics %s | filecheck %s

program.kernels @f() {semaphores = 0} do {
  %a = cb.buffer "a"() {format = float32, pages = 2} : !cb.buffer
  program.kernel reader() do {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c3 = arith.constant 3 : i32
    scf.for %i = %c0 to %c3 step %c1 : i32 {
      cb.cb_reserve_back(%a, 1)
      cb.cb_push_back(%a, 1)
    }
  }
  program.kernel writer() do {
    cb.cb_wait_front(%a, 2)
    cb.cb_pop_front(%a, 2)
  }
}
// CHECK: program f: a is unbalanced: 3 tiles reserved, 3 pushed, 2 waited for and 2 popped

// -----
program.kernels @f() {semaphores = 0} do {
  %a = cb.buffer "a"() {format = float32, pages = 4} : !cb.buffer
  program.kernel reader() do {
    cb.cb_reserve_back(%a, 3)
  }
}
// CHECK: cb_reserve_back of 3 tiles does not divide the 4 of a

// -----
program.kernels @f() {semaphores = 0} do {
  %a = cb.buffer "a"() {format = float32, pages = 400} : !cb.buffer
}
// CHECK: it needs 1638400 bytes of L1, and p150 has 1461120

// -----
program.kernels @f() {semaphores = 0} do {
  program.kernel compute() do {
    tile.exp_tile(4)
  }
}
// CHECK: exp_tile uses slot 4 of DST, which has 4
