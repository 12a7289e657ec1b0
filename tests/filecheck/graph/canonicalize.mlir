// RUN: ttc opt -p canonicalize --split-input-file %s | filecheck %s
// RUN: ttc opt -p canonicalize{precision=fast} --split-input-file %s | filecheck %s --check-prefix FAST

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

// -----

// A reshape, a transpose and a dimension of size 1 all end up after the ops.
func.func @main(%x: tensor<4x8x64xf32>) -> tensor<1x32xf32> {
  %r = graph.view(%x) {access = #graph.access<(u: 1, j: 64, i: 32) -> (i floordiv 8, i mod 8, j)>} : tensor<1x64x32xf32>
  %e = graph.map "exp"(%r) : tensor<1x64x32xf32>
  %s = graph.reduce "add"(%e) {over = [1]} : tensor<1x32xf32>
  func.return %s : tensor<1x32xf32>
}
// CHECK:      %[[E:.*]] = graph.map "exp"(%x) : tensor<4x8x64xf32>
// CHECK-NEXT: %[[S:.*]] = graph.reduce "add"(%[[E]]) {over = [2]} : tensor<4x8xf32>
// CHECK-NEXT: graph.view(%[[S]]) {{.*}} -> (d1 floordiv 8, d1 mod 8)

// -----

// Only the columns that are read are computed.
func.func @main(%x: tensor<32x64xbf16>, %w: tensor<64x256xbf16>) -> tensor<32x64xbf16> {
  %y = graph.contract "ik,kj->ij"(%x, %w) : tensor<32x256xbf16>
  %z = graph.view(%y) {access = #graph.access<(i: 32, j: 64) -> (i, j + 128)>} : tensor<32x64xbf16>
  func.return %z : tensor<32x64xbf16>
}
// CHECK:      %[[W:.*]] = graph.view(%w) {{.*}} -> (d0, d1 + 128)
// CHECK-NEXT: graph.contract "ik,kj->ij"(%x, %[[W]]) : tensor<32x64xbf16>

// -----

// A comparison of places is a guard, and the constant is what it does not pass.
!square = tensor<64x64xf32>
func.func @main(%x: !square) -> !square {
  %i = graph.iota() {access = #graph.access<(i: 64, j: 64) -> (i)>} : tensor<64x64xi32>
  %j = graph.iota() {access = #graph.access<(i: 64, j: 64) -> (j)>} : tensor<64x64xi32>
  %future = graph.map "lt"(%i, %j) : tensor<64x64xi1>
  %low = graph.constant "-inf"() : !square
  %y = graph.map "select"(%future, %low, %x) : !square
  func.return %y : !square
}
// CHECK:      %[[PAST:.*]] = graph.view({{.*}} -> () if (d0 - d1)
// CHECK-NEXT: graph.map "select"(%[[PAST]], %x, %low)

// -----

// The queries are scaled, and not the scores.
!wide = tensor<32x512xbf16>
func.func @main(%q: tensor<32x64xbf16>, %k: tensor<512x64xbf16>) -> tensor<32xbf16> {
  %p = graph.contract "ic,jc->ij"(%q, %k) : !wide
  %c = graph.constant "0.125"() : !wide
  %s = graph.map "mul"(%p, %c) : !wide
  %m = graph.reduce "max"(%s) {over = [1]} : tensor<32xbf16>
  func.return %m : tensor<32xbf16>
}
// CHECK:      %[[Q:.*]] = graph.map "mul"(%q, {{.*}}) : tensor<32x64xbf16>
// CHECK-NEXT: %[[S:.*]] = graph.contract "ic,jc->ij"(%[[Q]], %k)
// CHECK-NEXT: graph.reduce "max"(%[[S]])

// -----

// Sixteen neighbours share a stretch of the line, from which a banded kernel takes their taps.
func.func @main(%x: tensor<32x256xf32>, %w: tensor<3x64xf32>) -> tensor<32x256x64xf32> {
  %v = graph.view(%x) {access = #graph.access<(n: 32, p: 256, t: 3) -> (n, p + t - 1) if (p + t - 1, 256 - p - t)>, fill = "0"} : tensor<32x256x3xf32>
  %y = graph.contract "npt,tf->npf"(%v, %w) : tensor<32x256x64xf32>
  func.return %y : tensor<32x256x64xf32>
}
// CHECK: graph.view(%x) {{.*}} * 16{{.*}} - 16)
// CHECK: graph.contract {{.*}} : tensor<32x16x16x64xf32>

// -----

// Three channels would fill little of a tile, so the taps along each line are gathered first.
func.func @main(%x: tensor<3x66x66xbf16>, %w: tensor<3x3x3x64xbf16>) -> tensor<64x64x64xbf16> {
  %v = graph.view(%x) {access = #graph.access<(p: 64, q: 64, c: 3, s: 3, t: 3) -> (c, p + s, q + t)>} : tensor<64x64x3x3x3xbf16>
  %y = graph.contract "pqcst,cstf->pqf"(%v, %w) : tensor<64x64x64xbf16>
  func.return %y : tensor<64x64x64xbf16>
}
// CHECK: graph.copy({{.*}}) {row_major} : tensor<66x3x3x64xbf16>

// -----

// A length becomes a part of the mask's index expression.
!scores = tensor<4x64x96xf32>
func.func @main(%q: tensor<4x64x32xbf16>, %k: tensor<4x96x32xbf16>, %n: tensor<4xi32>) -> !scores {
  %s = graph.contract "bic,bjc->bij"(%q, %k) : !scores
  %j = graph.iota() {access = #graph.access<(b: 4, i: 64, j: 96) -> (j)>} : tensor<4x64x96xi32>
  %each = graph.view(%n) {access = #graph.access<(b: 4, i: 64, j: 96) -> (b)>} : tensor<4x64x96xi32>
  %kept = graph.map "lt"(%j, %each) : tensor<4x64x96xi1>
  %low = graph.constant "-inf"() : !scores
  %y = graph.map "select"(%kept, %s, %low) : !scores
  func.return %y : !scores
}
// CHECK: %[[KEPT:.*]] = graph.view({{.*}}, %n) {{.*}} if (clamp(op1[d0], -1, 96) - d2 - 1)
// CHECK: graph.map "select"(%[[KEPT]], %s,

// -----

// A row of a one-hot matrix sums to 1 if its label is in range.
!hot = tensor<64x100xf32>
func.func @main(%labels: tensor<64xi32>) -> tensor<64xf32> {
  %l = graph.view(%labels) {access = #graph.access<(i: 64, j: 100) -> (i)>} : tensor<64x100xi32>
  %j = graph.iota() {access = #graph.access<(i: 64, j: 100) -> (j)>} : tensor<64x100xi32>
  %is = graph.map "eq"(%l, %j) : tensor<64x100xi1>
  %one = graph.constant "1"() : !hot
  %zero = graph.constant "0"() : !hot
  %hot = graph.map "select"(%is, %one, %zero) : !hot
  %sum = graph.reduce "add"(%hot) {over = [1]} : tensor<64xf32>
  func.return %sum : tensor<64xf32>
}
// CHECK:     %[[UNSIGNED:.*]] = graph.map "bitcast"(%labels) : tensor<64xui32>
// CHECK:     graph.map "lt"(%[[UNSIGNED]]
// CHECK-NOT: graph.reduce

// -----

// A row that hides keys is added to the scores, at fast precision.
!scores = tensor<64x96xf32>
func.func @main(%q: tensor<64x32xbf16>, %k: tensor<96x32xbf16>, %seen: tensor<96xi1>) -> tensor<64x96xbf16> {
  %s = graph.contract "ic,jc->ij"(%q, %k) : !scores
  %kept = graph.view(%seen) {access = #graph.access<(i: 64, j: 96) -> (j)>} : tensor<64x96xi1>
  %low = graph.constant "-1e30"() : !scores
  %y = graph.map "select"(%kept, %s, %low) : !scores
  %z = graph.map "convert"(%y) : tensor<64x96xbf16>
  func.return %z : tensor<64x96xbf16>
}
// CHECK: graph.map "select"({{.*}}, %s, {{.*}}) : tensor<64x96xf32>
// FAST:  graph.map "select"(%seen, {{.*}}) : tensor<96xbf16>
// FAST:  graph.map "add"(%s,
