// RUN: ttc opt -p relax-accuracy %s | filecheck %s

#tiled = #layout.tensor<order = tiled>
!f = !block.tiles<f32 [] (i, j)>
!h = !block.tiles<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
dispatch.func @f() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %e = block.map "exp"(%a) : !f
  %one = block.splat "1"() : !f
  %d = block.map "sub"(%e, %one) : !f
  %t = block.map "tanh"(%a) : !f
  %p = block.map "mul"(%d, %t) : !f
  block.store(%y, %p) {access = #all}
}

// CHECK: block.map "exp"(%a) :
// CHECK: block.map "tanh"(%a) {accuracy = bf16}

// A fourth power has four times the error.
dispatch.func @power() {unit = tile} do {
^bb0(%x: tensor<32x32xf32, #tiled>, %y: tensor<32x32xbf16, #tiled>):
  dispatch.axis "i"() {extent = 32, iterator_type = parallel, tile_size = 32}
  dispatch.axis "j"() {extent = 32, iterator_type = parallel, tile_size = 32}
  %a = block.load(%x) {access = #all} : !f
  %e = block.map "exp"(%a) : !f
  %t = block.map "tanh"(%a) : !f
  %s = block.map "mul"(%e, %e) : !f
  %p = block.map "mul"(%s, %t) : !f
  %q = block.map "mul"(%p, %p) : !f
  block.store(%y, %q) {access = #all}
}

// CHECK: block.map "exp"(%a) :
// CHECK: block.map "tanh"(%a) {accuracy = bf16}
