// RUN: ttc opt -p group-rows --split-input-file %s | filecheck %s

// Each group starts where the one before it ends.
func.func @main(%x: tensor<2048x512xbf16>, %w: tensor<64x512x512xbf16>, %e: tensor<64xi32>) -> tensor<2048x512xbf16> {
  %s = graph.view(%e) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (g - 1) if (g - 1)>, fill = "0"} : tensor<64x2048x512xi32>
  %t = graph.view(%e) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (g)>} : tensor<64x2048x512xi32>
  %m = graph.iota() {access = #graph.access<(g: 64, m: 2048, k: 512) -> (m)>} : tensor<64x2048x512xi32>
  %0 = graph.map "le"(%s, %m) : tensor<64x2048x512xi1>
  %1 = graph.map "lt"(%m, %t) : tensor<64x2048x512xi1>
  %2 = graph.map "and"(%0, %1) : tensor<64x2048x512xi1>
  %3 = graph.view(%x) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (m, k)>} : tensor<64x2048x512xbf16>
  %4 = graph.constant "0"() : tensor<64x2048x512xbf16>
  %5 = graph.map "select"(%2, %3, %4) : tensor<64x2048x512xbf16>
  %6 = graph.contract "gmk,gkn->mn"(%5, %w) : tensor<2048x512xbf16>
  func.return %6 : tensor<2048x512xbf16>
}
// CHECK: graph.contract "gmk,gkn->gmn"{{.*}} : tensor<95x64x512xbf16>
// CHECK: graph.contract "gmk,gkn->mn"
// CHECK: graph.scatter{{.*}}unlikely

// -----
// Any other ranges may overlap.
func.func @main(%x: tensor<2048x512xbf16>, %w: tensor<64x512x512xbf16>, %e: tensor<64xi32>) -> tensor<2048x512xbf16> {
  %s = graph.view(%e) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (g - 2) if (g - 2)>, fill = "0"} : tensor<64x2048x512xi32>
  %t = graph.view(%e) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (g)>} : tensor<64x2048x512xi32>
  %m = graph.iota() {access = #graph.access<(g: 64, m: 2048, k: 512) -> (m)>} : tensor<64x2048x512xi32>
  %0 = graph.map "le"(%s, %m) : tensor<64x2048x512xi1>
  %1 = graph.map "lt"(%m, %t) : tensor<64x2048x512xi1>
  %2 = graph.map "and"(%0, %1) : tensor<64x2048x512xi1>
  %3 = graph.view(%x) {access = #graph.access<(g: 64, m: 2048, k: 512) -> (m, k)>} : tensor<64x2048x512xbf16>
  %4 = graph.constant "0"() : tensor<64x2048x512xbf16>
  %5 = graph.map "select"(%2, %3, %4) : tensor<64x2048x512xbf16>
  %6 = graph.contract "gmk,gkn->mn"(%5, %w) : tensor<2048x512xbf16>
  func.return %6 : tensor<2048x512xbf16>
}
// CHECK:      graph.map "select"
// CHECK-NEXT: graph.contract "gmk,gkn->mn"
// CHECK-NEXT: func.return
