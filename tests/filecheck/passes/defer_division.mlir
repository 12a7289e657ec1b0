// RUN: ttc opt -p defer-division %s | filecheck %s

!scores = tensor<64x512xf32>
func.func @main(%s: !scores, %top: !scores, %v: tensor<512x32xf32>) -> tensor<64x32xf32> {
  %d = graph.map "sub"(%s, %top) : !scores
  %e = graph.map "exp"(%d) : !scores
  %sum = graph.reduce "add"(%e) {over = [1]} : tensor<64xf32>
  %b = graph.view(%sum) {access = #graph.access<(i: 64, j: 512) -> (i)>} : !scores
  %p = graph.map "div"(%e, %b) : !scores
  %o = graph.contract "ij,jd->id"(%p, %v) : tensor<64x32xf32>
  func.return %o : tensor<64x32xf32>
}

// CHECK:      %[[PRODUCT:.*]] = graph.contract "ij,jd->id"(%e, %v)
// CHECK-NEXT: %[[SUM:.*]] = graph.view(%sum) {{.*}} : tensor<64x32xf32>
// CHECK-NEXT: graph.map "div"(%[[PRODUCT]], %[[SUM]])
