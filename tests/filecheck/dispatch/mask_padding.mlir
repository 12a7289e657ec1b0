// RUN: ttc opt -p mask-padding %s | filecheck %s

!row = !program.field<f32 [k] (k)>
!one = !program.field<f32 [] (k)>
program.nest "f"() {unit = "tile"} do {
^bb0(%x: tensor<40xf32, "row_major">):
  program.axis "k"() {extent = 40, role = "reduced", width = 32}
  %a = program.load(%x) {access = #graph.access<(k: 40) -> (k)>} : !row
  %top = program.fold "max"(%a) {over = ["k"]} : !one
  %e = program.map "exp"(%a) : !row
  %sum = program.fold "add"(%e) {over = ["k"]} : !one
  %both = program.map "add"(%top, %sum) : !one
  program.store(%x, %both) {access = #graph.access<(k: 40) -> (k)>}
}

// CHECK:      %a = program.load(%x) {access = #graph.access<(k: 64) -> (k) if (39 - k)>, fill = "-inf"}
// CHECK-NEXT: program.fold "max"(%a)
// CHECK:      %[[VALID:.*]] = program.map "ge"
// CHECK-NEXT: %[[ZERO:.*]] = program.splat "0"
// CHECK-NEXT: %[[MASKED:.*]] = program.map "select"(%[[VALID]], %e, %[[ZERO]])
// CHECK-NEXT: program.fold "add"(%[[MASKED]])
