// RUN: ttc opt -p place-tensors %s | filecheck %s

!t = tensor<64x64xf32, #layout.tensor<order = tiled, l1_grid = [11, 10]>>
func.func @main(%x: !t) -> !t {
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

// The third takes the place of the first, and the model's result has a buffer of its own.
// CHECK:      ttc.l1_tensor_bytes = #builtin.int<8192>
// CHECK:      @f(%x) {offsets = [0]}
// CHECK-NEXT: @f(%a) {offsets = [4096]}
// CHECK-NEXT: @f(%b) {offsets = [0]}
// CHECK-NEXT: @f(%c) :
