// RUN: ttc opt -p fuse-ops --split-input-file %s | filecheck %s

// An epilogue joins its product. A wide product does not take a prologue. Like layers share a function.
!t = tensor<512x512xf32>
func.func @main(%x: !t, %v: !t, %w: !t) -> !t {
  %0 = graph.contract "ik,kj->ij"(%x, %v) : !t
  %1 = graph.map "tanh"(%0) : !t
  %2 = graph.contract "ik,kj->ij"(%1, %w) : !t
  %3 = graph.map "tanh"(%2) : !t
  %dead = graph.map "exp"(%3) : !t
  func.return %3 : !t
}
// CHECK:      %[[H:.*]] = program.launch @[[LAYER:.*]](%x, %v)
// CHECK-NEXT: program.launch @[[LAYER]](%[[H]], %w)
// CHECK-NEXT: func.return
// CHECK:      func.func private @[[LAYER]]
// CHECK-NEXT: graph.contract
// CHECK-NEXT: graph.map "tanh"
// CHECK-NEXT: func.return

// -----
// A row's sum joins the program that uses it, and a value that is also a result is stored there.
!t = tensor<4096x64xf32>
func.func @main(%x: !t) -> (!t, !t) {
  %e = graph.map "exp"(%x) : !t
  %s = graph.reduce "add"(%e) {over = [1]} : tensor<4096xf32>
  %b = graph.view(%s) {access = #graph.access<(i: 4096, j: 64) -> (i)>} : !t
  %y = graph.map "div"(%e, %b) : !t
  func.return %y, %e : !t, !t
}
// CHECK:      func.func @main
// CHECK-NEXT: %{{.*}}, %{{.*}} = program.launch @{{.*}}(%x)
// CHECK-NEXT: func.return

// -----
// Products with an operand in common share a program.
!t = tensor<512x512xbf16>
func.func @main(%x: !t, %q: !t, %k: !t) -> (!t, !t) {
  %0 = graph.contract "ik,kj->ij"(%x, %q) : !t
  %1 = graph.contract "ik,kj->ij"(%x, %k) : !t
  func.return %0, %1 : !t, !t
}
// CHECK:      func.func @main
// CHECK-NEXT: program.launch @{{.*}}(%x, %q, %k)
// CHECK-NEXT: func.return
