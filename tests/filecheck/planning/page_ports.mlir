// RUN: ttc opt -p page-ports %s | filecheck %s

!rows = tensor<4096xbf16, #layout.tensor<order = row_major>>
!tiles = tensor<64x64xbf16, #layout.tensor<order = tiled>>
builtin.module attributes {program.caller = #program.caller<pagings = [
  <pages = 64, page_bytes = 128>,
  <pages = 4, page_bytes = 1088, l1_grid = [11, 10]>,
  <pages = 4, page_bytes = 2048, l1_grid = [11, 10]>,
  <pages = 4, page_bytes = 2048, l1_grid = [11, 10], shard = [1, 2], across = 2, line = 2>,
  <pages = 4, page_bytes = 2048, l1_grid = [11, 10]>
]>} {
  func.func @main(%x: !rows, %blocks: !tiles, %cache: !tiles) -> (!tiles, !tiles) {
    %y = program.launch @f(%x, %blocks) : !tiles
    %updated = program.launch @update(%cache) {in_place = 1} : !tiles
    func.return %y, %updated : !tiles, !tiles
  }
  program.kernels @f() {grid = [1, 1], semaphores = 0} do {
  ^bb0(%a: !rows, %b: !tiles, %c: !tiles):
  }
  program.kernels @update() {grid = [1, 1], semaphores = 0} do {
  ^bb0(%a: !tiles):
  }
}

// The second argument has pages of another size, and the third is overwritten.
// CHECK:      @main(%x: {{.*}}paging = <pages = 64, page_bytes = 128>>>, %blocks: tensor<64x64xbf16, #layout.tensor<order = tiled>>, %cache: tensor<64x64xbf16, #layout.tensor<order = tiled>>)
// CHECK-NEXT: launch @f({{.*}}shard = [1, 2], across = 2, line = 2>
// CHECK-NEXT: launch @update(%cache) {in_place = 1} : tensor<64x64xbf16, #layout.tensor<order = tiled>>
// CHECK:      program.kernels @f
// CHECK-NEXT: pages = 64{{.*}}line = 2
