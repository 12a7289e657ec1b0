// RUN: ttc opt -p defer-division %s | filecheck %s
// RUN: ttc opt -p defer-division{precision=fast} %s | filecheck %s --check-prefix FAST

!scores = tensor<64x512xf32>
!out = tensor<64x32xf32>
#rows = #graph.access<(i: 64, j: 512) -> (i)>
func.func @main(%s: !scores, %shift: !scores, %v: tensor<512x32xf32>) -> (!out, !out) {
  %max = graph.reduce "max"(%s) {over = [1]} : tensor<64xf32>
  %top = graph.view(%max) {access = #rows} : !scores
  %d = graph.map "sub"(%s, %top) : !scores
  %e = graph.map "exp"(%d) : !scores
  %sum = graph.reduce "add"(%e) {over = [1]} : tensor<64xf32>
  %b = graph.view(%sum) {access = #rows} : !scores
  %p = graph.map "div"(%e, %b) : !scores
  %o = graph.contract "ij,jd->id"(%p, %v) : !out

  // Nothing bounds these terms, so their product with %v could overflow.
  %any = graph.map "sub"(%s, %shift) : !scores
  %terms = graph.map "exp"(%any) : !scores
  %total = graph.reduce "add"(%terms) {over = [1]} : tensor<64xf32>
  %by = graph.view(%total) {access = #rows} : !scores
  %q = graph.map "div"(%terms, %by) : !scores
  %kept = graph.contract "ij,jd->id"(%q, %v) : !out
  func.return %o, %kept : !out, !out
}

// CHECK:      %[[SCALE:.*]] = graph.constant "0.001953125"
// CHECK-NEXT: %[[TERMS:.*]] = graph.map "mul"(%e, %[[SCALE]])
// CHECK-NEXT: %[[SUM:.*]] = graph.reduce "add"(%[[TERMS]])
// CHECK-NEXT: %[[PRODUCT:.*]] = graph.contract "ij,jd->id"(%[[TERMS]], %v)
// CHECK-NEXT: %[[BY:.*]] = graph.view(%[[SUM]]) {{.*}} : tensor<64x32xf32>
// CHECK-NEXT: graph.map "div"(%[[PRODUCT]], %[[BY]])
// CHECK:      %kept = graph.contract "ij,jd->id"(%q, %v)

// FAST:       graph.contract "ij,jd->id"(%e, %v)
