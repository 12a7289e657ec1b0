// RUN: ttc opt -p use-matrix-unit %s | filecheck %s

!f = !program.field<f32 [] (i, j)>
!h = !program.field<bf16 [] (i, j)>
#all = #graph.access<(i: 32, j: 32) -> (i, j)>
program.nest "coarse"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  program.axis "k"() {extent = 32, role = "reduced", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !program.field<bf16 [] (j, k)>
  %c = program.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !program.field<bf16 [] (i, k)>
  %p = program.contract(%c, %b) {accuracy = "bf16", over = ["k"]} : !f
  %w = program.map "convert"(%a) : !f
  %s = program.map "add"(%p, %w) : !f
  program.store(%y, %s) {access = #all}
}
// CHECK: program.eltwise "add"(%p, %w)

// The source has this product in f32, and the sum can cancel down to its low bits.
program.nest "cancels"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xbf16, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  program.axis "k"() {extent = 32, role = "reduced", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !program.field<bf16 [] (j, k)>
  %c = program.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !program.field<bf16 [] (i, k)>
  %p = program.contract(%c, %b) {over = ["k"]} : !f
  %w = program.map "convert"(%a) : !f
  %s = program.map "add"(%p, %w) : !f
  program.store(%y, %s) {access = #all}
}
// CHECK: program.map "add"(%p, %w)

program.nest "precise"() {unit = "tile"} do {
^bb0(%x: tensor<32x32xbf16, "tiled">, %y: tensor<32x32xf32, "tiled">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "j"() {extent = 32, role = "outer", width = 32}
  program.axis "k"() {extent = 32, role = "reduced", width = 32}
  %a = program.load(%x) {access = #all} : !h
  %b = program.load(%x) {access = #graph.access<(j: 32, k: 32) -> (j, k)>} : !program.field<bf16 [] (j, k)>
  %c = program.load(%x) {access = #graph.access<(i: 32, k: 32) -> (i, k)>} : !program.field<bf16 [] (i, k)>
  %p = program.contract(%c, %b) {over = ["k"]} : !f
  %w = program.map "convert"(%a) : !f
  %s = program.map "add"(%p, %w) : !f
  program.store(%y, %s) {access = #all}
}
// CHECK: program.map "add"(%p, %w)
