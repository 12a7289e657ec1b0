// RUN: ttc opt -p stream-softmax %s | filecheck %s

!row = !program.field<f32 [k] (i)>
!one = !program.field<f32 [] (i)>
program.nest "f"() {unit = "tile"} do {
^bb0(%x: tensor<4096x32xf32, "tiled">, %y: tensor<32xf32, "row_major">):
  program.axis "i"() {extent = 32, role = "outer", width = 32}
  program.axis "k"() {extent = 4096, role = "reduced", width = 1}
  %s = program.load(%x) {access = #graph.access<(i: 32, k: 4096) -> (k, i)>} : !row
  %m = program.fold "max"(%s) {over = ["k"]} : !one
  %d = program.map "sub"(%s, %m) : !row
  %e = program.map "exp"(%d) : !row
  %t = program.fold "add"(%e) {over = ["k"]} : !one
  program.store(%y, %t) {access = #graph.access<(i: 32) -> (i)>}
}

// CHECK:      %[[BLOCK:.*]] = program.fold "max"(%s) {over = ["k"], per_block = 1}
// CHECK-NEXT: %[[BEFORE:.*]] = program.carry "max"(%[[BLOCK]])
// CHECK-NEXT: %[[TOP:.*]] = program.map "max"(%[[BEFORE]], %[[BLOCK]])
// CHECK-NEXT: program.map "sub"(%[[BEFORE]], %[[TOP]])
// CHECK-NEXT: %[[DECAY:.*]] = program.map "exp"
// CHECK:      %[[SUM:.*]] = program.fold "add"{{.*}} per_block = 1}
// CHECK-NEXT: program.merge "add"(%[[SUM]], %[[DECAY]])
