// RUN: ttc opt -p set-layouts,form-loops,round-bf16 %s | ttc opt -p 'compress-activations{activation_dtype="bfp8_b"}' | filecheck %s

!whole = tensor<40x64xbf16>
!ragged = tensor<64x40xbf16>
func.func @main(%x: !whole, %y: !ragged) -> (!whole, !ragged) {
  %a = program.launch @f(%x) : !whole
  %moved = graph.collective permute(%a) {groups = [[0, 1], [1, 0]]} : !whole
  %b = program.launch @f(%moved) : !whole
  %c = program.launch @g(%y) : !ragged
  %d = program.launch @g(%c) : !ragged
  func.return %b, %d : !whole, !ragged
}
func.func private @f(%x: !whole) -> !whole {
  %y = graph.map "tanh"(%x) : !whole
  func.return %y : !whole
}
func.func private @g(%x: !ragged) -> !ragged {
  %y = graph.map "tanh"(%x) : !ragged
  func.return %y : !ragged
}

// Results keep their type, and so do rows that end inside a block.
// CHECK:     program.launch @f(%x) {{.*}} block_format = bfloat8_b
// CHECK-NEXT: graph.collective {{.*}} block_format = bfloat8_b
// CHECK-NOT: block_format
// CHECK:     func.return
