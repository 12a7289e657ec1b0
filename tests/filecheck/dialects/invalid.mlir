// RUN: ttc opt --split-input-file --verify-diagnostics %s | filecheck %s

func.func @main(%x: tensor<4xi32>) {
  %y = graph.map "exp"(%x) : tensor<4xi32>
  func.return
}
// CHECK: exp is not defined on i32

// -----
func.func @main(%x: tensor<4xf32>) {
  %y = graph.view(%x) {access = #graph.access<(i: 6) -> (i) if (3 - i)>} : tensor<6xf32>
  func.return
}
// CHECK: a guard needs a fill

// -----
func.func @main(%x: tensor<4x5xf32>) {
  %y = graph.contract "ik,kj->ij"(%x, %x) : tensor<4x5xf32>
  func.return
}
// CHECK: k has two sizes

// -----
dispatch.func @f() {unit = tile} do {
  %a = block.splat "1"() : !block.tiles<f32 [] (i)>
}
// CHECK: i is not an axis of the dispatch

// -----
program.kernel reader() do {
  tile.exp_tile(0)
}
// CHECK: tile.exp_tile cannot be in the reader kernel

// -----
tile.copy_tile(0, 0, 0)
// CHECK: argument 0 must be a circular buffer

// -----
noc.noc_async_read(0, 0)
// CHECK: noc_async_read takes 3 arguments

// -----
func.func @main(%x: tensor<64x64xf32, "banana l1 999">) {
  func.return
}
// CHECK: "banana l1 999" is not a #layout.tensor

// -----
func.func @main(%x: tensor<1x64xf32, #layout.tensor<order = tiled>>) {
  func.return
}
// CHECK: has no tiles

// -----
func.func @main(%x: tensor<4xf32>) {
  %y = program.launch @missing(%x) : tensor<4xf32>
  func.return
}
// CHECK: there is no program @missing to launch

// -----
func.func private @f(tensor<8xf32>) -> tensor<4xf32>
func.func @main(%x: tensor<4xf32>) {
  %y = program.launch @f(%x) : tensor<4xf32>
  func.return
}
// CHECK: @f takes tensor<8xf32>, not tensor<4xf32>

// -----
dispatch.func @f() {plan = #dispatch.plan<blocks = [3], work_grid = [1, 1]>, unit = tile} do {
  dispatch.axis "i"() {extent = 64, iterator_type = parallel, tile_size = 32}
}
// CHECK: a block is from one tile to the whole axis

// -----
dispatch.func @f() {plan = #dispatch.plan<blocks = [1], work_grid = [1, 2], inner = [k]>, unit = tile} do {
  dispatch.axis "k"() {extent = 64, iterator_type = reduction, tile_size = 32}
}
// CHECK: only parallel axes are divided among cores

// -----
// The paths of a fork each wait for the other.
pipeline.func @p() {floor = #pipeline.floor<stages = [[0, 0, 1, 1], [0, 1, 1, 1]]>} do {
^bb0(%t: tensor<4xf32>):
  pipeline.step "f"(%t) {stage = 0, known = #pipeline.operands<>}
  pipeline.step "g"(%t) {stage = 1, known = #pipeline.operands<waits = [[0, 0, 2]]>}
  pipeline.step "h"(%t) {stage = 0, known = #pipeline.operands<waits = [[0, 1, 1]]>}
}
// CHECK: it could deadlock: step 1 waits for 2 steps of stage 0, which has 1 before it

// -----
pipeline.func @p() {floor = #pipeline.floor<stages = [[0, 9, 11, 1]]>} do {
^bb0(%a: tensor<4xf32>, %b: tensor<4xf32>):
  pipeline.collective permute(%a, %b) {groups = [[0, 1]], stage = 0, known = #pipeline.operands<>}
  pipeline.collective permute(%b, %a) {groups = [[0, 1]], stage = 0, known = #pipeline.operands<>}
}
// CHECK: step 1 must wait for the collective before it

// -----
pipeline.func @p() {floor = #pipeline.floor<stages = [[0, 9, 11, 1]]>} do {
^bb0(%a: tensor<4xf32>, %b: tensor<4xf32>):
  pipeline.collective permute(%a, %b) {groups = [[0, 1]], stage = 0, known = #pipeline.operands<>}
  pipeline.step "f"(%b) {stage = 0, known = #pipeline.operands<>}
}
// CHECK: collectives have the last stage to themselves
