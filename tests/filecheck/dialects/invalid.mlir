// RUN: ttc opt --split-input-file --verify-diagnostics %s | filecheck %s

func.func @main(%x: tensor<4xi32>) {
  %y = graph.map "exp"(%x) : tensor<4xi32>
  func.return
}
// CHECK: exp is not defined on i32

// -----
func.func @main(%x: tensor<4xf32>) {
  %y = graph.view(%x) {access = #graph.access<(i: 6) -> (i) if (3 - i)>} : tensor<6xf32>
  func.return
}
// CHECK: a guard needs a fill

// -----
func.func @main(%x: tensor<4x5xf32>) {
  %y = graph.contract "ik,kj->ij"(%x, %x) : tensor<4x5xf32>
  func.return
}
// CHECK: k has two sizes

// -----
program.nest "f"() {unit = "tile"} do {
  %a = program.splat "1"() : !program.field<f32 [] (i)>
}
// CHECK: i is not an axis of the nest

// -----
program.kernel "reader"() do {
  tile.exp_tile(0)
}
// CHECK: tile.exp_tile cannot be in the reader kernel

// -----
tile.copy_tile(0, 0, 0)
// CHECK: argument 0 must be a circular buffer

// -----
noc.noc_async_read(0, 0)
// CHECK: noc_async_read takes 3 arguments

// -----
%a = cb.buffer "a"() {format = "float8", pages = 1} : !cb.buffer
// CHECK: unknown format float8
