// RUN: ttc opt -p mask-edges %s | filecheck %s

!f = !program.field<f32 [j] (i, j)>
#all = #graph.access<(i: 32, j: 70) -> (i, j)>
program.nest "masks"() {unit = "tile"} do {
^bb0(%x: tensor<32x70xf32, "tiled">, %y: tensor<32x70xf32, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 70, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %zero = program.splat "0"() : !program.field<f32 [] (i, j)>
  %place = program.index() {access = #graph.access<(j: 96) -> (0 - j mod 32)>} : !program.field<i32 [] (i, j)>
  %bound = program.index() {access = #graph.access<(j: 96) -> (j floordiv 32 * 32 - 69)>} : !program.field<i32 [j] (i, j)>
  %inside = program.map "ge"(%place, %bound) : !program.field<i1 [j] (i, j)>
  %b = program.map "select"(%inside, %a, %zero) : !f
  %varies = program.index() {access = #graph.access<(j: 96) -> (j mod 7)>} : !program.field<i32 [j] (i, j)>
  %some = program.map "ge"(%place, %varies) : !program.field<i1 [j] (i, j)>
  %c = program.map "select"(%some, %b, %zero) : !f
  program.store(%y, %c) {access = #all}
}
// CHECK: %b = program.mask(%a, %place, %bound, %zero)
// CHECK: program.map "select"(%some, %b, %zero)
