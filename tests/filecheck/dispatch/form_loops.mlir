// RUN: ttc opt -p form-loops %s | filecheck %s

func.func private @row_sum(%x: tensor<64x96xf32, "tiled">) -> tensor<64xf32, "row_major"> {
  %y = graph.reduce "add"(%x) {over = [1]} : tensor<64xf32, "row_major">
  func.return %y : tensor<64xf32, "row_major">
}
// CHECK:      program.nest "row_sum"() {unit = "tile"}
// CHECK:      program.axis "i0"() {extent = 64, role = "outer", width = 32}
// CHECK-NEXT: program.axis "k0"() {extent = 96, role = "reduced", width = 32}
// CHECK-NEXT: program.load{{.*}} : !program.field<f32 [i0, k0] (i0, k0)>
// CHECK-NEXT: program.fold "add"
// CHECK-NEXT: program.transpose
// CHECK-NEXT: program.collapse "add"{{.*}} : !program.field<f32 [i0] (i0)>

func.func private @flat(%x: tensor<4096x3xf32, "row_major">) -> tensor<4096x3xf32, "row_major"> {
  %y = graph.map "exp"(%x) : tensor<4096x3xf32, "row_major">
  func.return %y : tensor<4096x3xf32, "row_major">
}
// CHECK: program.axis "i0"() {extent = 12288, role = "outer", width = 1024}

func.func private @wide(%x: tensor<8xf64, "row_major">) -> tensor<8xf64, "row_major"> {
  %y = graph.map "exp"(%x) : tensor<8xf64, "row_major">
  func.return %y : tensor<8xf64, "row_major">
}
// CHECK: program.nest "wide"() {unit = "scalar"}
