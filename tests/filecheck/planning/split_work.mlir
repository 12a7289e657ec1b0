// RUN: ttc opt -p split-work{target=n150} %s | filecheck %s

!t = tensor<2048x2048xbf16, "tiled">
program.nest "matmul"() {unit = "tile"} do {
^bb0(%x: !t, %w: !t, %y: !t):
  program.axis "i"() {extent = 2048, role = "outer", width = 32}
  program.axis "j"() {extent = 2048, role = "outer", width = 32}
  program.axis "k"() {extent = 2048, role = "reduced", width = 32}
  %a = program.load(%x) {access = #graph.access<(i: 2048, k: 2048) -> (i, k)>} : !program.field<bf16 [i, k] (i, k)>
  %b = program.load(%w) {access = #graph.access<(j: 2048, k: 2048) -> (k, j)>} : !program.field<bf16 [j, k] (k, j)>
  %c = program.contract(%a, %b) {over = ["k"]} : !program.field<f32 [i, j] (i, j)>
  program.store(%y, %c) {access = #graph.access<(i: 2048, j: 2048) -> (i, j)>}
}

// CHECK: program.nest "matmul"() {parts = [8, 8]
// CHECK: program.axis "i"() {block = {{[2-8]}}, extent = 2048, role = "outer"
// CHECK: program.axis "j"() {block = {{[2-8]}}, extent = 2048, role = "inner"
