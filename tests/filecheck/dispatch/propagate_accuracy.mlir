// RUN: ttc opt -p set-layouts,form-loops %s | ttc opt -p propagate-accuracy | filecheck %s

!wide = tensor<32x32xf32>
!narrow = tensor<32x32xbf16>
func.func @main(%x: !wide) -> (!narrow, !wide) {
  %a = program.launch @spared(%x) : !wide
  %b = program.launch @narrow(%a) : !narrow
  %c = program.launch @kept(%x) : !wide
  %d = program.launch @kept(%c) : !wide
  func.return %b, %d : !narrow, !wide
}
func.func private @spared(%x: !wide) -> !wide {
  %y = graph.map "exp"(%x) : !wide
  func.return %y : !wide
}
func.func private @narrow(%x: !wide) -> !narrow {
  %y = graph.map "convert"(%x) : !narrow
  func.return %y : !narrow
}
func.func private @kept(%x: !wide) -> !wide {
  %y = graph.map "tanh"(%x) : !wide
  func.return %y : !wide
}

// CHECK:     dispatch.func @spared
// CHECK:     block.store{{.*}}ends_in_bf16
// CHECK:     dispatch.func @kept
// CHECK-NOT: ends_in_bf16
