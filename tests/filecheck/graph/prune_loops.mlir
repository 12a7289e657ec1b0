// RUN: ttc opt -p prune-loops --split-input-file %s | filecheck %s

!t = tensor<f32>
func.func @main(%n: !t, %x: !t, %step: !t) -> !t {
  %count, %y, %same = graph.while(%n, %x, %step) {trips = 8} : !t, !t, !t do {
  ^bb0(%i: !t, %v: !t, %s: !t):
    %next = graph.map "add"(%i, %s) : !t
    %w = graph.map "mul"(%v, %s) : !t
    graph.yield(%next, %w, %s)
  }
  func.return %y : !t
}

// CHECK:      graph.while(%x, %step)
// CHECK-NEXT: ^bb0(%v: tensor<f32>, %s: tensor<f32>):
// CHECK-NEXT: %w = graph.map "mul"
// CHECK-NEXT: graph.yield(%w, %s)

// -----

func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = graph.while(%x) {trips = 1} : tensor<f32> do {
  ^bb0(%v: tensor<f32>):
    %once = graph.map "exp"(%v) : tensor<f32>
    graph.yield(%once)
  }
  func.return %y : tensor<f32>
}

// CHECK:      %once = graph.map "exp"(%x)
// CHECK-NEXT: func.return %once
