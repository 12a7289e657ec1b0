// RUN: ttc opt -p assign-cores %s | filecheck %s

!t = tensor<512x512xbf16, "tiled">
program.nest "matmul"() {parts = [4, 8], unit = "tile"} do {
^bb0(%x: !t, %w: !t, %y: !t):
  program.axis "i"() {block = 2, extent = 512, role = "outer", width = 32}
  program.axis "j"() {block = 2, extent = 512, role = "inner", width = 32}
  program.axis "k"() {block = 2, extent = 512, role = "reduced", width = 32}
  %a = program.load(%x) {access = #graph.access<(i: 512, k: 512) -> (i, k)>} : !program.field<bf16 [i, k] (i, k)>
  %b = program.load(%w) {access = #graph.access<(j: 512, k: 512) -> (k, j)>} : !program.field<bf16 [j, k] (k, j)>
  %c = program.contract(%a, %b) {over = ["k"]} : !program.field<f32 [i, j] (i, j)>
  program.store(%y, %c) {access = #graph.access<(i: 512, j: 512) -> (i, j)>}
}

// CHECK: program.nest "matmul"() {grid = [8, 4]
// CHECK: program.load(%x) {{.*}} multicast = "inner"}
// CHECK: program.load(%w) {{.*}} multicast = "outer"}
