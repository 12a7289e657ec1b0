// RUN: ttc opt -p place-tensors %s | filecheck %s
// RUN: ttc opt -p place-tensors{opt_level=1} %s | filecheck %s --check-prefix DRAM

!t = tensor<64x64xf32>
func.func @main(%x: !t, %pixels: tensor<4096x3xf32>) -> !t {
  %a = program.launch @f(%x) : !t
  %b = program.launch @f(%a) : !t
  %c = program.launch @f(%b) : !t
  %d = program.launch @f(%c) : !t
  func.return %d : !t
}
func.func private @f(%x: !t) -> !t {
  %y = graph.map "exp"(%x) : !t
  func.return %y : !t
}

// The third takes the place of the first.
// CHECK:      ttc.l1_tensor_bytes = #builtin.int<8192>
// CHECK-NEXT: %x: tensor<64x64xf32, #layout.tensor<order = tiled>>, %pixels: tensor<4096x3xf32, #layout.tensor<order = row_major>>
// CHECK-NEXT: @f(%x) {offsets = [0]} : tensor<64x64xf32, #layout.tensor<order = tiled, l1_grid = [11, 10]>>
// CHECK-NEXT: @fv2(%a) {offsets = [4096]}
// CHECK-NEXT: @fv2(%b) {offsets = [0]}
// CHECK-NEXT: @fv3(%c) : tensor<64x64xf32, #layout.tensor<order = tiled>>

// DRAM-NOT: l1
// DRAM:     @f(%c)
