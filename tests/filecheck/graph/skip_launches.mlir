// RUN: ttc opt -p fuse-ops --split-input-file %s | ttc opt -p skip-launches --split-input-file | filecheck %s

// The copy is made only for the scatter.
func.func @main(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>, %flag: tensor<i32>) -> tensor<64x64xf32> {
  %0 = graph.copy(%y) : tensor<64x64xf32>
  %1 = graph.scatter(%x, %0, %flag) {access = #graph.access<(i: 64, j: 64) -> (i, j) if (op2[] - 1)>, unlikely} : tensor<64x64xf32>
  func.return %1 : tensor<64x64xf32>
}
// CHECK:      program.launch @{{.*}}_if1(%y, %flag)
// CHECK:      func.func private @{{.*}}_if1{{.*}}needed = #graph.access<() -> () if (op1[] - 1)>
// CHECK:      func.func private{{.*}}needed = #graph.access<() -> () if (op2[] - 1)>

// -----
// Here it is a result too.
func.func @main(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>, %flag: tensor<i32>) -> (tensor<64x64xf32>, tensor<64x64xf32>) {
  %0 = graph.copy(%y) : tensor<64x64xf32>
  %1 = graph.scatter(%x, %0, %flag) {access = #graph.access<(i: 64, j: 64) -> (i, j) if (op2[] - 1)>, unlikely} : tensor<64x64xf32>
  func.return %0, %1 : tensor<64x64xf32>, tensor<64x64xf32>
}
// CHECK:      program.launch @{{.*}}(%y) :
