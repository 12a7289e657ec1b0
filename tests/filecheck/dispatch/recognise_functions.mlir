// RUN: ttc opt -p recognise-functions %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "coarse"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %one = program.splat "1"() : !f
  %n = program.map "neg"(%a) : !f
  %e = program.map "exp"(%n) : !f
  %d = program.map "add"(%one, %e) : !f
  %s = program.map "div"(%one, %d) : !f
  %p = program.map "mul"(%a, %s) : !f
  program.store(%y, %p) {access = #all}
}
// CHECK:      program.load
// CHECK-NEXT: program.map "silu"(%a)
// CHECK-NEXT: program.store

program.nest "precise"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %y: tensor<32x32xf32, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %one = program.splat "1"() : !f
  %n = program.map "neg"(%a) : !f
  %e = program.map "exp"(%n) : !f
  %d = program.map "add"(%one, %e) : !f
  %s = program.map "div"(%one, %d) : !f
  %p = program.map "mul"(%a, %s) : !f
  program.store(%y, %p) {access = #all}
}
// CHECK:      %[[S:.*]] = program.map "logistic"(%a)
// CHECK-NEXT: program.map "mul"(%a, %[[S]])
