// RUN: ttc opt --split-input-file --parsing-diagnostics %s | filecheck %s

%a = cb.buffer "a"() {format = float8, pages = 1} : !cb.buffer
// CHECK: expected one of float32, bfloat16

// -----
%a = cb.buffer "a"() {format = float32, pages = 1, colour = 3} : !cb.buffer
// CHECK: cb.buffer has no property colour

// -----
func.func private @f(tensor<64x64xf32, #layout.tensor<order = banana>>)
// CHECK: expected one of tiled, row_major

// -----
func.func private @f(tensor<64x64xf32, #layout.tensor<l1_grid = [8, 8]>>)
// CHECK: #layout.tensor needs order

// -----
func.func private @f(tensor<64x64xf32, #layout.tensor<order = tiled, l1_grid = [999]>>)
// CHECK: expected 2 items
