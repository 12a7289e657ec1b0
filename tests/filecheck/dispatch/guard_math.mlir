// RUN: ttc opt -p guard-math %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "shows"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %y: tensor<32x32xf32, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %s = program.map "logistic"(%a) : !f
  program.store(%y, %s) {access = #all}
}
// CHECK:      %[[NAN:.*]] = program.map "isnan"(%a)
// CHECK-NEXT: %[[S:.*]] = program.map "logistic"(%a)
// CHECK-NEXT: program.map "select"(%[[NAN]], %a, %[[S]])

program.nest "hidden"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %s = program.map "logistic"(%a) : !f
  program.store(%y, %s) {access = #all}
}
// CHECK:      program.load
// CHECK-NEXT: program.map "logistic"
// CHECK-NEXT: program.store
