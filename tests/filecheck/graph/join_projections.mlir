// RUN: ttc opt -p join-projections --split-input-file %s | filecheck %s

func.func @main(%x: tensor<8x64xbf16>) -> (tensor<8x128xf32>, tensor<8x32xf32>) {
  %wq = graph.weight "q"() : tensor<64x128xbf16>
  %q = graph.contract "mk,kn->mn"(%x, %wq) : tensor<8x128xf32>
  %wk = graph.weight "k"() : tensor<32x64xbf16>
  %k = graph.contract "mk,nk->mn"(%x, %wk) : tensor<8x32xf32>
  func.return %q, %k : tensor<8x128xf32>, tensor<8x32xf32>
}
// CHECK:      graph.view(%wk) {{.*}} (d1 - 128, d0) if
// CHECK:      %[[BOTH:.*]] = graph.contract {{.*}} : tensor<8x160xf32>
// CHECK-NEXT: graph.view(%[[BOTH]]) {{.*}} (d0, d1)>} : tensor<8x128xf32>
// CHECK-NEXT: graph.view(%[[BOTH]]) {{.*}} (d0, d1 + 128)>} : tensor<8x32xf32>
// CHECK-NEXT: func.return

// -----

// Weights that the user wants in different formats stay apart.
func.func @main(%x: tensor<8x64xbf16>) -> (tensor<8x128xf32>, tensor<8x32xf32>) {
  %wq = graph.weight "q"() {wanted = bfloat4_b} : tensor<64x128xbf16>
  %q = graph.contract "mk,kn->mn"(%x, %wq) : tensor<8x128xf32>
  %wk = graph.weight "k"() : tensor<64x32xbf16>
  %k = graph.contract "mk,kn->mn"(%x, %wk) : tensor<8x32xf32>
  func.return %q, %k : tensor<8x128xf32>, tensor<8x32xf32>
}
// CHECK: graph.contract "mk,kn->mn"(%x, %wq)
// CHECK: graph.contract "mk,kn->mn"(%x, %wk)

// -----

// Products of a product that is itself joined, as in latent attention.
func.func @main(%x: tensor<8x64xf32>) -> (tensor<8x64xf32>, tensor<8x64xf32>, tensor<8x96xf32>) {
  %wc = graph.weight "c"() : tensor<64x32xf32>
  %c = graph.contract "mk,kn->mn"(%x, %wc) : tensor<8x32xf32>
  %wq = graph.weight "q"() : tensor<64x64xf32>
  %q = graph.contract "mk,kn->mn"(%x, %wq) : tensor<8x64xf32>
  %wk = graph.weight "k"() : tensor<32x64xf32>
  %k = graph.contract "mk,kn->mn"(%c, %wk) : tensor<8x64xf32>
  %wv = graph.weight "v"() : tensor<32x96xf32>
  %v = graph.contract "mk,kn->mn"(%c, %wv) : tensor<8x96xf32>
  func.return %q, %k, %v : tensor<8x64xf32>, tensor<8x64xf32>, tensor<8x96xf32>
}
// CHECK:      %[[FIRST:.*]] = graph.contract {{.*}} : tensor<8x96xf32>
// CHECK-NEXT: %[[C:.*]] = graph.view(%[[FIRST]]) {{.*}} (d0, d1)>} : tensor<8x32xf32>
// CHECK:      graph.contract {{.*}}(%[[C]], %{{.*}}) : tensor<8x160xf32>
