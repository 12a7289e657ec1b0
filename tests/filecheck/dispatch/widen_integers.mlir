// RUN: ttc opt -p form-loops --split-input-file %s | ttc opt -p widen-integers --split-input-file | filecheck %s

// Arithmetic needs the sign, and the packer must not see it.
!bytes = tensor<64x64xi32, #layout.tensor<order = tiled, narrow = int8>>
func.func private @f(%x: !bytes) -> !bytes {
  %0 = graph.map "max"(%x, %x) : !bytes
  func.return %0 : !bytes
}
// CHECK: block.load
// CHECK: block.map "xor"
// CHECK: block.map "sub"
// CHECK: block.map "max"
// CHECK: block.splat "255"
// CHECK: block.map "and"

// -----
// A copy needs neither.
!bytes = tensor<64x64xi32, #layout.tensor<order = tiled, narrow = int8>>
func.func private @g(%x: !bytes) -> !bytes {
  %0 = graph.copy(%x) : !bytes
  func.return %0 : !bytes
}
// CHECK:      dispatch.func @g
// CHECK:      block.load
// CHECK-NEXT: block.store

// -----
// A byte cannot hold this fill.
!bytes = tensor<60x64xi32, #layout.tensor<order = tiled, narrow = uint8>>
!words = tensor<64x64xi32, #layout.tensor<order = tiled>>
func.func private @h(%x: !bytes) -> !words {
  %0 = graph.view(%x) {access = #graph.access<(i: 64, j: 64) -> (i, j) if (59 - i)>, fill = "1000"} : !words
  func.return %0 : !words
}
// CHECK: dispatch.func @h
// CHECK: block.splat "1000"
// CHECK: block.map "select"
