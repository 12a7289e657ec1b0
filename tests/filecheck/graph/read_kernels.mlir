// RUN: ttc opt -p read-kernels %s | filecheck %s

func.func @main(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %y = program.launch @kernel(%x) {definition = "program.kernels @scale() {grid = [1, 1], semaphores = 0} do {^bb0(%a: tensor<32x32xf32, #layout.tensor<order = tiled>>, %b: tensor<32x32xf32, #layout.tensor<order = tiled>>):}"} : tensor<32x32xf32>
  func.return %y : tensor<32x32xf32>
}

// CHECK: program.launch @[[NAME:scale.*]](%x) :
// CHECK: program.kernels @[[NAME]]
