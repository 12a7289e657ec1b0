// RUN: ttc opt -p use-packer %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "both"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %narrow: tensor<32x32xbf16, "tiled">, %wide: tensor<32x32xf32, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %r = program.map "relu"(%a) : !f
  program.store(%narrow, %r) {access = #all}
  program.store(%wide, %r) {access = #all}
}
// CHECK:      program.store(%narrow, %a) {{.*}} relu = 1}
// CHECK-NEXT: program.store(%wide, %r)
// CHECK-NOT:  relu
