// RUN: ttc opt -p round-bf16 %s | filecheck %s
// RUN: ttc opt -p round-bf16{precision=highest} %s | filecheck %s --check-prefix HIGHEST

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @f() {unit = tile} do {
^bb0(%x: tensor<32x32xbf16, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !h
  %b = block.map "mul"(%a, %a) : !h
  %c = block.map "add"(%b, %a) : !h
  block.store(%y, %c) {access = #all}
}

// CHECK:      %[[A:.*]] = block.map "convert"(%a) : !block.tiles<f32
// CHECK-NEXT: %[[B:.*]] = block.map "mul"(%[[A]], %[[A]]) {accuracy = bf16} : !block.tiles<f32
// CHECK-NEXT: %[[C:.*]] = block.map "add"(%[[B]], %[[A]]) {accuracy = bf16} : !block.tiles<f32
// CHECK-NEXT: block.map "convert"(%[[C]]) : !block.tiles<bf16

// HIGHEST:     block.load
// HIGHEST-NOT: accuracy
