// RUN: ttc opt -p stage-tensors %s | filecheck %s

func.func @main(%x: tensor<2050x1024xf32>) -> tensor<2048x1024xf32> {
  %y = program.launch "pool"(%x) : tensor<2048x1024xf32>
  func.return %y : tensor<2048x1024xf32>
}
func.func private @pool(%x: tensor<2050x1024xf32>) -> tensor<2048x1024xf32> {
  %w = graph.view(%x) {access = #graph.access<(k: 3, i: 2048, j: 1024) -> (i + k, j)>} : tensor<3x2048x1024xf32>
  %y = graph.reduce "max"(%w) {over = [0]} : tensor<2048x1024xf32>
  func.return %y : tensor<2048x1024xf32>
}

// CHECK:      %[[COPY:.*]] = program.launch "copy1"(%x)
// CHECK-NEXT: program.launch "pool"(%[[COPY]])
