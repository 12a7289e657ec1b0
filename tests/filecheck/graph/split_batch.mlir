// RUN: ttc opt -p 'split-batch{target="n150"}' %s | filecheck %s
// RUN: ttc opt -p 'split-batch{target="n150" opt_level=1}' %s | filecheck %s --check-prefix WHOLE

!thin = tensor<64x2048x64xbf16>
!wide = tensor<64x2048x256xbf16>
func.func @main(%x: !thin) -> !thin {
  %up = graph.weight "up"() : tensor<64x256xbf16>
  %middle = graph.weight "middle"() : tensor<256x256xbf16>
  %down = graph.weight "down"() : tensor<256x64xbf16>
  %a = graph.contract "bmk,kn->bmn"(%x, %up) : !wide
  %b = graph.contract "bmk,kn->bmn"(%a, %middle) : !wide
  %c = graph.contract "bmk,kn->bmn"(%b, %middle) : !wide
  %d = graph.contract "bmk,kn->bmn"(%c, %down) : !thin
  func.return %d : !thin
}
// CHECK:      graph.view(%x) {{.*}} -> (d0, d1, d2)>} : tensor<16x2048x64xbf16>
// CHECK-NEXT: graph.contract {{.*}} %up) : tensor<16x2048x256xbf16>
// CHECK:      graph.view(%x) {{.*}} -> (d0 + 48, d1, d2)>}
// CHECK:      graph.map "select"{{.*}} : tensor<64x2048x64xbf16>
// CHECK-NOT:  graph.contract

// WHOLE-NOT: graph.view
// WHOLE:     func.return
