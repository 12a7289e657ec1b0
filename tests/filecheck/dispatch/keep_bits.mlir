// RUN: ttc opt -p keep-bits %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "moved"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.map "convert"(%a) : !f
  %t = program.transpose(%b) : !program.field<f32 [] (j, i)>
  program.store(%y, %t) {access = #graph.access<(i: 32, j: 32) -> (j, i)>}
}
// CHECK:      %[[BITS:.*]] = program.load(%x) {{.*}} : !program.field<ui32
// CHECK-NEXT: %[[T:.*]] = program.transpose(%[[BITS]])
// CHECK-NEXT: program.store(%y, %[[T]])

program.nest "computed"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.map "convert"(%a) : !f
  %e = program.map "exp"(%b) : !f
  program.store(%y, %e) {access = #all}
}
// CHECK: program.load(%x) {{.*}} : !program.field<bf16
