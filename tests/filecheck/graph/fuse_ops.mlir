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

// -----

// Steps of a network share a program with each other, and not with what reads them.
// CHECK:         func.func @main
// CHECK-NEXT:    program.launch
// CHECK-NEXT:    program.launch
// CHECK-NEXT:    func.return
// CHECK:         graph.exchange(
// CHECK-NEXT:    graph.exchange
// CHECK-NEXT:    func.return
func.func @main(%x: tensor<1x4x32x32xi32>) -> tensor<1x4x32x32xi32> {
  %0 = graph.exchange(%x) {distance = 2, keys = 1, access = #graph.access<(w: 1, n: 4, i: 32, j: 32) -> (0)>} : tensor<1x4x32x32xi32>
  %1 = graph.exchange(%0) {distance = 1, keys = 1, access = #graph.access<(w: 1, n: 4, i: 32, j: 32) -> (0)>} : tensor<1x4x32x32xi32>
  %2 = graph.map "add"(%1, %1) : tensor<1x4x32x32xi32>
  func.return %2 : tensor<1x4x32x32xi32>
}

// -----

// A scan joins the maps around it, but no reduction: its tile dims are fixed.
// CHECK:         func.func @main
// CHECK-NEXT:    program.launch
// CHECK-NEXT:    program.launch
// CHECK-NEXT:    func.return
// CHECK:         graph.reduce "add"
// CHECK-NEXT:    func.return
// CHECK:         graph.scan(
// CHECK-NEXT:    graph.map "exp"
func.func @main(%x: tensor<2x64x32xf32>) -> tensor<64x32xf32> {
  %0 = graph.reduce "add"(%x) {over = [0]} : tensor<64x32xf32>
  %1 = graph.scan(%0) {dim = 1} : tensor<64x32xf32>
  %2 = graph.map "exp"(%1) : tensor<64x32xf32>
  func.return %2 : tensor<64x32xf32>
}

// -----

// Two programs each take a difference again, and a gather computes only what it takes.
// CHECK:      func.func @main
// CHECK-NEXT: program.launch
// CHECK-NEXT: program.launch
// CHECK-NEXT: func.return
// CHECK:      graph.map "sub"
// CHECK:      graph.reduce "add"
// CHECK:      graph.map "sub"
// CHECK-NEXT: graph.map "exp"
// CHECK-NEXT: graph.view
func.func @main(%x: tensor<4096x512xf32>, %at: tensor<64xi32>) -> (tensor<4096xf32>, tensor<64xf32>) {
  %one = graph.constant "1"() : tensor<4096x512xf32>
  %0 = graph.map "sub"(%x, %one) : tensor<4096x512xf32>
  %1 = graph.reduce "add"(%0) {over = [1]} : tensor<4096xf32>
  %2 = graph.map "exp"(%0) : tensor<4096x512xf32>
  %3 = graph.view(%2, %at) {access = #graph.access<(i: 64) -> (i, clamp(op1[i], 0, 511))>} : tensor<64xf32>
  func.return %1, %3 : tensor<4096xf32>, tensor<64xf32>
}

// -----

// The program that makes a row also puts it in its place.
// CHECK:      func.func @main
// CHECK-NEXT: program.launch {{.*}} {in_place = 1} : tensor<8x64x64xf32>, tensor<64x64xf32>, tensor<64x64xf32>
// CHECK-NEXT: func.return
func.func @main(%x: tensor<64x64xf32>, %all: tensor<8x64x64xf32>) -> (tensor<64x64xf32>, tensor<8x64x64xf32>) {
  %0 = graph.map "exp"(%x) : tensor<64x64xf32>
  %1 = graph.map "tanh"(%0) : tensor<64x64xf32>
  %2 = graph.scatter(%all, %0) {access = #graph.access<(i: 64, j: 64) -> (3, i, j)>} : tensor<8x64x64xf32>
  func.return %1, %2 : tensor<64x64xf32>, tensor<8x64x64xf32>
}

// -----

// One core would gather all the elements of a sum, so they are gathered apart.
func.func @main(%x: tensor<384x1000xf32>, %at: tensor<384xi32>) -> tensor<f32> {
  %v = graph.view(%x, %at) {access = #graph.access<(i: 384) -> (i, clamp(op1[i], 0, 999))>} : tensor<384xf32>
  %sum = graph.reduce "add"(%v) {over = [0]} : tensor<f32>
  func.return %sum : tensor<f32>
}
// CHECK:      %[[PICKED:.*]] = program.launch {{.*}} : tensor<384xf32>
// CHECK-NEXT: program.launch {{.*}}(%[[PICKED]])

// -----

// A program also stores a statistic of its rows.
!t = tensor<4096x256xf32>
func.func @main(%x: !t) -> (!t, tensor<4096xf32>) {
  %m = graph.reduce "max"(%x) {over = [1]} : tensor<4096xf32>
  %ms = graph.view(%m) {access = #graph.access<(i: 4096, j: 256) -> (i)>} : !t
  %y = graph.map "sub"(%x, %ms) : !t
  func.return %y, %m : !t, tensor<4096xf32>
}
// CHECK:      func.func @main
// CHECK-NEXT: program.launch {{.*}} : tensor<4096x256xf32>, tensor<4096xf32>
// CHECK-NEXT: func.return

// -----

// Copies of one shape share a launch across a step that neither needs.
!t = tensor<64x64xf32>
func.func @main(%x: !t, %y: !t) -> (!t, !t) {
  %a = graph.copy(%x) : !t
  %b = graph.map "exp"(%a) : !t
  %c = graph.copy(%y) : !t
  func.return %b, %c : !t, !t
}
// CHECK:      func.func @main
// CHECK-NEXT: program.launch {{.*}}(%x, %y)
// CHECK-NEXT: program.launch
// CHECK-NEXT: func.return
