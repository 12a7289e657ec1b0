// RUN: ttc opt -p insert-inits %s | filecheck %s

program.kernels @f() {semaphores = 0} do {
  %half = cb.buffer "half"() {format = bfloat16, pages = 4} : !cb.buffer
  %word = cb.buffer "word"() {format = int32, pages = 4} : !cb.buffer
  program.kernel compute() do {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      tile.copy_tile(%half, %i, 0)
      tile.exp_tile(0)
      tile.tanh_tile(0)
      tile.pack_tile(0, %half)
    }
    tile.copy_tile(%word, 0, 0)
    tile.pack_tile(0, %word)
  }
}

// CHECK:      tile.compute_kernel_hw_startup(%half, %half)
// CHECK:      tile.copy_init(%half)
// CHECK-NEXT: scf.for
// CHECK-NEXT:   tile.copy_tile
// CHECK-NEXT:   tile.exp_tile_init()
// CHECK-NEXT:   tile.exp_tile(0)
// CHECK-NEXT:   tile.tanh_tile_init()
// CHECK:      tile.reconfig_data_format_srca(%word)
// CHECK-NEXT: tile.copy_init(%word)
// CHECK-NEXT: tile.copy_tile
// CHECK-NEXT: tile.pack_reconfig_data_format(%word)

// Each call that adds to its slot says so, whatever comes between them.
program.kernels @g() {semaphores = 0} do {
  %half = cb.buffer "half"() {format = bfloat16, pages = 1} : !cb.buffer
  %whole = cb.buffer "whole"() {format = float32, pages = 1} : !cb.buffer
  program.kernel compute() do {
    tile.sub_tiles(%half, %half, 0, 0, 0) {accumulates}
    tile.sub_tiles(%whole, %whole, 0, 0, 0) {accumulates}
    tile.pack_tile(0, %whole)
  }
}

// CHECK-LABEL: @g
// CHECK:       tile.sub_init(%half, %half, 1)
// CHECK:       tile.reconfig_data_format_srcb(%whole)
// CHECK-NEXT:  tile.sub_init(%whole, %whole, 1)

// A loop of no trips leaves no setting behind.
program.kernels @h() {semaphores = 0} do {
  %half = cb.buffer "half"() {format = bfloat16, pages = 1} : !cb.buffer
  program.kernel compute() do {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    scf.for %i = %c0 to %c0 step %c1 : i32 {
      tile.exp_tile(0)
      tile.tanh_tile(0)
    }
    tile.tanh_tile(0)
    tile.pack_tile(0, %half)
  }
}

// CHECK-LABEL: @h
// CHECK:       tile.tanh_tile(0)
// CHECK:       tile.tanh_tile_init()
// CHECK-NEXT:  tile.tanh_tile(0)

// An f32 that also feeds the matrix unit is copied by way of SrcA, and so adds zeros from SrcB.
program.kernels @beside_bytes() {semaphores = 0} do {
  %bytes = cb.buffer "bytes"() {format = uint8, pages = 1} : !cb.buffer
  %float = cb.buffer "float"() {format = float32, pages = 1} : !cb.buffer
  program.kernel compute() do {
    tile.copy_tile(%bytes, 0, 0)
    tile.copy_tile(%float, 0, 1)
    tile.pack_tile(1, %float)
  }
}
// CHECK:      @beside_bytes
// CHECK:      tile.reconfig_data_format_srcb(%float)
// CHECK:      tile.copy_tile(%float
