// RUN: ttc opt -p set-layouts,form-loops --split-input-file %s | ttc opt -p assign-layouts --split-input-file | filecheck %s

func.func @main(%x: tensor<2050x1024xf32>) -> tensor<2048x1024xf32> {
  %y = program.launch @pool(%x) : tensor<2048x1024xf32>
  func.return %y : tensor<2048x1024xf32>
}
func.func private @pool(%x: tensor<2050x1024xf32>) -> tensor<2048x1024xf32> {
  %w = graph.view(%x) {access = #graph.access<(k: 3, i: 2048, j: 1024) -> (i + k, j)>} : tensor<3x2048x1024xf32>
  %y = graph.reduce "max"(%w) {over = [0]} : tensor<2048x1024xf32>
  func.return %y : tensor<2048x1024xf32>
}

// CHECK:      %[[COPY:.*]] = program.launch @copy1(%x)
// CHECK-NEXT: program.launch @pool(%[[COPY]])

// -----

// Each row of a tile goes to another tile, which DRAM would take in pieces of 32 bytes.
func.func @main(%x: tensor<128x128x128xbf16>) -> tensor<128x128x128xbf16> {
  %y = program.launch @swap(%x) : tensor<128x128x128xbf16>
  func.return %y : tensor<128x128x128xbf16>
}
func.func private @swap(%x: tensor<128x128x128xbf16>) -> tensor<128x128x128xbf16> {
  %y = graph.view(%x) {access = #graph.access<(i: 128, j: 128, k: 128) -> (j, i, k)>} : tensor<128x128x128xbf16>
  func.return %y : tensor<128x128x128xbf16>
}

// CHECK:     program.launch @copy1
// CHECK-NOT: program.launch @copy1

// -----

func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %a = program.launch @f(%x) : tensor<64x64xf32>
  %b = program.launch @f(%a) : tensor<64x64xf32>
  %c = program.launch @f(%b) : tensor<64x64xf32>
  %d = program.launch @f(%c) : tensor<64x64xf32>
  func.return %d : tensor<64x64xf32>
}
func.func private @f(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %y = graph.map "exp"(%x) : tensor<64x64xf32>
  func.return %y : tensor<64x64xf32>
}

// Launches whose tensors lie alike share a dispatch.
// CHECK:      @f(%x) : tensor<64x64xf32, #layout.tensor<order = tiled, l1_grid = [11, 10]>>
// CHECK-NEXT: @fv2(%a)
// CHECK-NEXT: @fv2(%b)
// CHECK-NEXT: @fv3(%c) : tensor<64x64xf32, #layout.tensor<order = tiled>>
