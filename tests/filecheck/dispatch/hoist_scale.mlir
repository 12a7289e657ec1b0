// RUN: ttc opt -p hoist-scale %s | filecheck %s

!scores = !program.field<f32 [j] (i, j)>
program.nest "f"() {unit = "tile"} do {
^bb0(%q: tensor<32x32xbf16, "tiled">, %k: tensor<512x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 512, role = "reduced", width = 32}
  program.axis "c"() {extent = 32, role = "reduced", width = 32}
  %a = program.load(%q) {access = #graph.access<(c: 32, i: 32) -> (i, c)>} : !program.field<bf16 [] (i, c)>
  %b = program.load(%k) {access = #graph.access<(c: 32, j: 512) -> (j, c)>} : !program.field<bf16 [j] (j, c)>
  %p = program.contract(%a, %b) {over = ["c"]} : !scores
  %c = program.splat "0.125"() : !program.field<f32 [] (i, j)>
  %s = program.map "mul"(%p, %c) : !scores
  %m = program.fold "max"(%s) {over = ["j"]} : !program.field<f32 [] (i, j)>
  program.store(%q, %m) {access = #graph.access<(i: 32, j: 32) -> (i, j)>}
}

// CHECK:      %[[SCALED:.*]] = program.map "mul"{{.*}} (i, c)>
// CHECK-NEXT: %[[PACKED:.*]] = program.pack(%[[SCALED]]) : !program.field<bf16
// CHECK-NEXT: %[[SCORES:.*]] = program.contract(%[[PACKED]], %b)
// CHECK-NEXT: program.fold "max"(%[[SCORES]])
