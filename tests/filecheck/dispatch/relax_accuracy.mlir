// RUN: ttc opt -p relax-accuracy %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "f"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xf32, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !f
  %e = program.map "exp"(%a) : !f
  %one = program.splat "1"() : !f
  %d = program.map "sub"(%e, %one) : !f
  %t = program.map "tanh"(%a) : !f
  %p = program.map "mul"(%d, %t) : !f
  program.store(%y, %p) {access = #all}
}

// CHECK: program.map "exp"(%a) :
// CHECK: program.map "tanh"(%a) {accuracy = "bf16"}
