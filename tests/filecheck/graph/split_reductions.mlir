// RUN: ttc opt -p split-reductions --split-input-file %s | filecheck %s

func.func @main(%x: tensor<65536x32xbf16>) -> tensor<32xbf16> {
  %y = graph.reduce "add"(%x) {over = [0]} : tensor<32xbf16>
  func.return %y : tensor<32xbf16>
}
// CHECK:      graph.view(%x) {{.*}} : tensor<[[PARTS:[0-9]+]]x{{[0-9]+}}x32xbf16>
// CHECK:      graph.reduce "add"({{.*}}) {over = [1]} : tensor<[[PARTS]]x32xf32>
// CHECK-NEXT: graph.reduce "add"({{.*}}) {over = [0]} : tensor<32xf32>

// -----
func.func @main(%a: tensor<32x65536xbf16>, %b: tensor<65536x32xbf16>) -> tensor<32x32xf32> {
  %y = graph.contract "ik,kj->ij"(%a, %b) : tensor<32x32xf32>
  func.return %y : tensor<32x32xf32>
}
// CHECK:      graph.contract "aik,akj->aij"
// CHECK-NEXT: graph.reduce "add"

// -----
// There are rows enough for every core.
func.func @main(%x: tensor<3520x512xf32>) -> tensor<3520xf32> {
  %y = graph.reduce "max"(%x) {over = [1]} : tensor<3520xf32>
  func.return %y : tensor<3520xf32>
}
// CHECK:      func.func
// CHECK-NEXT: graph.reduce "max"(%x)
// CHECK-NEXT: func.return

// -----

// A softmax of many rows is quicker in one program, though most cores then have none.
!rows = tensor<1024x768xf32>
func.func @main(%x: !rows) -> !rows {
  %e = graph.map "exp"(%x) : !rows
  %sum = graph.reduce "add"(%e) {over = [1]} : tensor<1024xf32>
  %each = graph.view(%sum) {access = #graph.access<(i: 1024, j: 768) -> (i)>} : !rows
  %y = graph.map "div"(%e, %each) : !rows
  func.return %y : !rows
}
// CHECK: graph.reduce "add"(%e) {over = [1]} : tensor<1024xf32>

// -----

// No one dimension has tiles enough for all cores.
func.func @main(%x: tensor<16x192x512xf32>) -> tensor<f32> {
  %y = graph.reduce "add"(%x) {over = [0, 1, 2]} : tensor<f32>
  func.return %y : tensor<f32>
}
// CHECK: graph.reduce "add"({{.*}}) {over = [1, 2, 3]} : tensor<64xf32>

// -----

// Each part of a softmax has its own maximum.
!few = tensor<32x32768xf32>
func.func @main(%x: !few) -> tensor<32xf32> {
  %top = graph.reduce "max"(%x) {over = [1]} : tensor<32xf32>
  %each = graph.view(%top) {access = #graph.access<(d0: 32, d1: 32768) -> (d0)>} : !few
  %shifted = graph.map "sub"(%x, %each) : !few
  %e = graph.map "exp"(%shifted) : !few
  %sum = graph.reduce "add"(%e) {over = [1]} : tensor<32xf32>
  func.return %sum : tensor<32xf32>
}
// CHECK:      %[[TOPS:.*]] = graph.reduce "max"({{.*}}) {over = [2]}
// CHECK:      graph.reduce "add"({{.*}}) {over = [2]}
// CHECK-NEXT: graph.reduce "max"(%[[TOPS]]) {over = [0]}
