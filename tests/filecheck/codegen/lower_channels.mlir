// RUN: ttc opt -p lower-channels %s | filecheck %s

program.kernels @f() {grid = [4, 2], semaphores = 0} do {
  program.kernel reader() do {
    %from = noc.channel(3, 1) {number = 5, size = [1, 1], addressed} : !noc.channel
    noc.receive(%from, 64)
    noc.wait(%from)
    %to = noc.channel(1, 0) {number = 5, size = [1, 1], addressed} : !noc.channel
    noc.send(%to, 4096, 2048)
  }
  program.kernel writer() do {
    %to = noc.channel(0, 0) {number = 7, size = [4, 1], includes_self} : !noc.channel
    noc.send(%to, 4096, 2048)
  }
}
// CHECK:      semaphores = 5
// CHECK:      noc.noc_semaphore_set(%valid, 0)
// CHECK:      noc.noc_semaphore_inc(%sender, 16777218)
// CHECK-NEXT: noc.noc_semaphore_wait(%valid, 1)
// CHECK:      noc.noc_semaphore_wait_min(%ready, 16777216)
// CHECK:      noc.noc_async_write(4096, %other, 2048)
// CHECK:      noc.noc_semaphore_inc(%flag, 1)

// The writer's NoC takes the far corner first.
// CHECK:      program.kernel writer
// CHECK:      %[[FAR:.*]] = noc.get_common_arg_val(3)
// CHECK:      noc.noc_semaphore_wait({{.*}}, 3)
// CHECK:      noc.get_noc_multicast_addr(%[[FAR]], {{.*}}, 4096)
// CHECK-NEXT: noc.noc_async_write_multicast(4096, %others, 2048, 3, 1)
// CHECK:      noc.noc_semaphore_set_multicast(%one, %flags, 3)
// CHECK:      noc.noc_async_atomic_barrier()
