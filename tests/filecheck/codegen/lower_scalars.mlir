// RUN: ttc opt -p lower-scalars %s | filecheck %s

!t = tensor<8xi64, #layout.tensor<order = row_major>>
!e = !block.tiles<i64 [i] ()>
#all = #graph.access<(i: 8) -> (i)>
dispatch.func @square() {grid = [2, 1], plan = #dispatch.plan<blocks = [1], work_grid = [2, 1]>, unit = scalar} do {
^bb0(%x: !t, %y: !t):
  dispatch.axis "i"() {extent = 8, iterator_type = parallel, tile_size = 1}
  %a = block.load(%x) {access = #all} : !e
  %b = block.map "mul"(%a, %a) : !e
  block.store(%y, %b) {access = #all}
}
// CHECK:      program.kernels @square() {grid = [2, 1], scalar
// CHECK:      cb.buffer "reader_scratch"
// CHECK:      scf.for %trip = %c0 to %c4
// CHECK:        %[[A:.*]] = noc.load(%in0_cache, 0, %i) : i64
// CHECK-NEXT:   %[[B:.*]] = program.scalar "mul"(%[[A]], %[[A]])
// CHECK-NEXT:   noc.store(%out0_cache, 0, %i, %[[B]])
// CHECK:      noc.flush(%out0_cache)
