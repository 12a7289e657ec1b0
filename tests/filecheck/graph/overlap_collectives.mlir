// RUN: ttc opt -p fuse-ops --split-input-file %s | ttc opt -p 'overlap-collectives{target="p300"}' --split-input-file | filecheck %s

// The second weight is gathered beside the first product.
func.func @main(%x: tensor<2048x2048xbf16>, %v: tensor<2048x2048xbf16>, %w: tensor<1024x2048xbf16>) -> tensor<2048x2048xbf16> {
  %0 = graph.contract "ik,kj->ij"(%x, %v) : tensor<2048x2048xbf16>
  %1 = graph.collective all_gather(%w) {groups = [[0, 1]]} : tensor<2048x2048xbf16>
  %2 = graph.contract "ik,kj->ij"(%0, %1) : tensor<2048x2048xbf16>
  func.return %2 : tensor<2048x2048xbf16>
}
// CHECK:      %[[W:.*]] = graph.collective all_gather(%w)
// CHECK-NEXT: program.launch @{{.*}}(%x, %v) {overlaps}
// CHECK-NEXT: program.launch @{{.*}}, %[[W]]) :

// -----
// What needs the collective waits until after the pair.
func.func @main(%x: tensor<2048x2048xbf16>, %v: tensor<2048x2048xbf16>, %w: tensor<1024x2048xbf16>) -> (tensor<2048x2048xbf16>, tensor<2048x2048xbf16>) {
  %0 = graph.collective all_gather(%w) {groups = [[0, 1]]} : tensor<2048x2048xbf16>
  %1 = graph.map "tanh"(%0) : tensor<2048x2048xbf16>
  %2 = graph.contract "ik,kj->ij"(%x, %v) : tensor<2048x2048xbf16>
  func.return %1, %2 : tensor<2048x2048xbf16>, tensor<2048x2048xbf16>
}
// CHECK:      %[[W:.*]] = graph.collective all_gather(%w)
// CHECK-NEXT: program.launch @{{.*}}(%x, %v) {overlaps}
// CHECK-NEXT: program.launch @{{.*}}(%[[W]]) :

// -----
// One collective needs the product, and the other is too small to be worth a row of cores.
func.func @main(%x: tensor<2048x2048xbf16>, %w: tensor<32x32xbf16>) -> (tensor<4096x2048xbf16>, tensor<64x32xbf16>) {
  %0 = graph.contract "ik,kj->ij"(%x, %x) : tensor<2048x2048xbf16>
  %1 = graph.collective all_gather(%0) {groups = [[0, 1]]} : tensor<4096x2048xbf16>
  %2 = graph.collective all_gather(%w) {groups = [[0, 1]]} : tensor<64x32xbf16>
  func.return %1, %2 : tensor<4096x2048xbf16>, tensor<64x32xbf16>
}
// CHECK:     func.func @main
// CHECK-NOT: overlaps
