// RUN: ttc opt -p set-layouts %s | filecheck %s

!t = tensor<64x64xf32>
!blocks = tensor<64x64xf32, #layout.tensor<order = tiled, block_format = bfloat8_b>>
func.func @main(%x: !t, %w: !blocks, %pixels: tensor<4096x3xf32>) -> (!t, !t) {
  %a = program.launch @f(%x) : !t
  %b = program.launch @f(%w) : !t
  func.return %a, %b : !t, !t
}
func.func private @f(%x: !t) -> !t {
  %y = graph.map "exp"(%x) : !t
  func.return %y : !t
}

// CHECK:      %x: tensor<64x64xf32, #layout.tensor<order = tiled>>
// CHECK-SAME: %pixels: tensor<4096x3xf32, #layout.tensor<order = row_major>>
// CHECK-NEXT: @f(%x) : tensor<64x64xf32, #layout.tensor<order = tiled>>
// CHECK-NEXT: @fv2(%w)
// CHECK:      func.func private @fv2({{.*}}block_format = bfloat8_b
