// RUN: ttc opt -p round-bf16 %s | filecheck %s
// RUN: ttc opt -p round-bf16{precision=highest} %s | filecheck %s --check-prefix HIGHEST

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "f"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.map "mul"(%a, %a) : !h
  %c = program.map "add"(%b, %a) : !h
  program.store(%y, %c) {access = #all}
}

// CHECK:      %[[A:.*]] = program.map "convert"(%a) : !program.field<f32
// CHECK-NEXT: %[[B:.*]] = program.map "mul"(%[[A]], %[[A]]) {accuracy = "bf16"} : !program.field<f32
// CHECK-NEXT: %[[C:.*]] = program.map "add"(%[[B]], %[[A]]) {accuracy = "bf16"} : !program.field<f32
// CHECK-NEXT: program.map "convert"(%[[C]]) : !program.field<bf16

// HIGHEST:     program.load
// HIGHEST-NOT: accuracy
