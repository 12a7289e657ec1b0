// RUN: ttc opt -p split-attention --split-input-file %s | filecheck %s

!s = tensor<4x8192xf32>
!o = tensor<4x32xf32>
func.func @main(%q: !o, %k: tensor<8192x32xf32>, %v: tensor<8192x32xf32>) -> !o {
  %s = graph.contract "ab,cb->ac"(%q, %k) : !s
  %m = graph.reduce "max"(%s) {over = [1]} : tensor<4xf32>
  %ms = graph.view(%m) {access = #graph.access<(d0: 4, d1: 8192) -> (d0)>} : !s
  %shifted = graph.map "sub"(%s, %ms) : !s
  %e = graph.map "exp"(%shifted) : !s
  %l = graph.reduce "add"(%e) {over = [1]} : tensor<4xf32>
  %o = graph.contract "ab,bc->ac"(%e, %v) : !o
  %ls = graph.view(%l) {access = #graph.access<(d0: 4, d1: 32) -> (d0)>} : !o
  %y = graph.map "div"(%o, %ls) : !o
  func.return %y : !o
}

// CHECK: %[[S:.*]] = graph.contract "ab,dcb->dac"(%q, %{{.*}})
// CHECK: %[[M:.*]] = graph.reduce "max"(%[[S]]) {over = [2]}
// CHECK: graph.contract "dab,dbc->dac"
// CHECK: graph.reduce "max"(%[[M]]) {over = [0]} : tensor<4xf32>
// CHECK: %[[Y:.*]] = graph.reduce "add"(%{{.*}}) {over = [0]} : tensor<4x32xf32>
// CHECK: func.return %[[Y]]

// -----

// The parts are joined in f32, and the quotient keeps its type.
!s = tensor<4x8192xbf16>
!o = tensor<4x32xbf16>
func.func @main(%q: !o, %k: tensor<8192x32xbf16>, %v: tensor<8192x32xbf16>) -> !o {
  %s = graph.contract "ab,cb->ac"(%q, %k) : !s
  %m = graph.reduce "max"(%s) {over = [1]} : tensor<4xbf16>
  %ms = graph.view(%m) {access = #graph.access<(d0: 4, d1: 8192) -> (d0)>} : !s
  %shifted = graph.map "sub"(%s, %ms) : !s
  %e = graph.map "exp"(%shifted) : !s
  %l = graph.reduce "add"(%e) {over = [1]} : tensor<4xbf16>
  %o = graph.contract "ab,bc->ac"(%e, %v) : !o
  %ls = graph.view(%l) {access = #graph.access<(d0: 4, d1: 32) -> (d0)>} : !o
  %y = graph.map "div"(%o, %ls) : !o
  func.return %y : !o
}

// CHECK:      %[[TOTAL:.*]] = graph.reduce "add"(%{{.*}}) {over = [0]} : tensor<4x32xf32>
// CHECK-NEXT: %[[NARROW:.*]] = graph.map "convert"(%[[TOTAL]]) : tensor<4x32xbf16>
// CHECK-NEXT: func.return %[[NARROW]]
