// RUN: ttc opt -p set-layouts,form-loops,round-bf16 %s | ttc opt -p 'compress-activations{activation_dtype="bfp8_b"}' | filecheck %s

!whole = tensor<40x64xbf16>
!ragged = tensor<64x40xbf16>
func.func @main(%x: !whole, %y: !ragged) -> (!whole, !ragged, !whole, !whole) {
  %a = program.launch @f(%x) : !whole
  %moved = graph.collective permute(%a) {groups = [[0, 1], [1, 0]]} : !whole
  %b = program.launch @f(%moved) : !whole
  %c = program.launch @g(%y) : !ragged
  %d = program.launch @g(%c) : !ragged
  %bias = program.launch @f(%x) : !whole
  %scores = program.launch @f(%bias) : !whole
  %terms = program.launch @h(%scores) : !whole
  %masked = program.launch @mask(%x) : !whole
  %passed = program.launch @f(%masked) : !whole
  %e = program.launch @f(%passed) : !whole
  func.return %b, %d, %terms, %e : !whole, !ragged, !whole, !whole
}
func.func private @mask(%x: !whole) -> !whole {
  %fill = graph.constant "-1e9"() : tensor<bf16>
  %fills = graph.view(%fill) {access = #graph.access<(i: 40, j: 64) -> ()>} : !whole
  %keeps = graph.map "gt"(%x, %fills) : tensor<40x64xi1>
  %y = graph.map "select"(%keeps, %x, %fills) : !whole
  func.return %y : !whole
}
func.func private @f(%x: !whole) -> !whole {
  %y = graph.map "tanh"(%x) : !whole
  func.return %y : !whole
}
func.func private @g(%x: !ragged) -> !ragged {
  %y = graph.map "tanh"(%x) : !ragged
  func.return %y : !ragged
}
func.func private @h(%x: !whole) -> !whole {
  %y = graph.map "exp"(%x) : !whole
  func.return %y : !whole
}

// Results keep their type, as do rows that end inside a block, scores and what a mask has filled.
// CHECK:     program.launch @f(%x) {{.*}} block_format = bfloat8_b
// CHECK-NEXT: graph.collective {{.*}} block_format = bfloat8_b
// CHECK-NOT: block_format
// CHECK:     func.return
