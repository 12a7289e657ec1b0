// RUN: ttc opt -p join-steps %s | filecheck %s

!t = tensor<32x32xbf16, #layout.tensor<order = tiled>>
program.kernels @copy() {grid = [2, 1], semaphores = 0} do {
^bb0(%from: !t, %to: !t):
  %cb = cb.buffer "cb"() {format = bfloat16, pages = 1} : !cb.buffer
  program.kernel writer() do {
    %l1 = cb.get_write_ptr(%cb) : i32
    %source = noc.address(%from, 0, 0) : i64
    noc.noc_async_read(%source, %l1, 2048)
    noc.noc_async_read_barrier()
    %target = noc.address(%to, 0, 0) : i64
    noc.noc_async_write(%l1, %target, 2048)
    noc.noc_async_write_barrier()
  }
}
pipeline.func @p() {floor = #pipeline.floor<stages = [[0, 0, 2, 1], [0, 5, 2, 1]]>} do {
^bb0(%a: !t, %b: !t, %c: !t, %d: !t):
  pipeline.step "copy"(%a, %b) {stage = 0, known = #pipeline.operands<>}
  pipeline.step "copy"(%b, %c) {stage = 1, known = #pipeline.operands<waits = [[0, 0, 1]]>}
  pipeline.step "copy"(%b, %d) {stage = 1, known = #pipeline.operands<>}
}

// CHECK-NOT:  @copy
// The last core of the first stage counts the other, and tells both cores of the second stage.
// CHECK:      program.kernels @p_stage0() {cores = [0, 0, 2, 1], {{.*}} semaphores = 2}
// CHECK:      noc_async_write_barrier
// CHECK:      noc_semaphore_inc(%leader, 1)
// CHECK:      noc_semaphore_wait(%arrived, 1)
// CHECK:      noc_semaphore_set_multicast(%finished0, %listeners, 2)

// CHECK:      program.kernels @p_stage1() {cores = [0, 5, 2, 1]
// CHECK:      scf.for %step = %c0 to %c2
// CHECK:      %[[FROM:\w+]] = pipeline.tensor(
// CHECK:      noc_semaphore_wait_min(%finished0
// CHECK-NEXT: noc.address(%[[FROM]]
// Nothing waits for it.
// CHECK-NOT:  noc_semaphore
// CHECK:      pipeline.func @p() {{.*}} relocations = [0, 1, 2, 3, 4], table = [0, 1, 1, 2, 3]}
