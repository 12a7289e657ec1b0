// RUN: ttc opt -p set-layouts,form-loops,round-bf16,assign-layouts,place-tensors,assign-cores %s | ttc opt -p form-pipelines | filecheck %s
// RUN: ttc opt -p set-layouts,form-loops,round-bf16,assign-layouts,place-tensors,assign-cores %s | ttc opt -p 'form-pipelines{spatial=false}' | filecheck %s --check-prefix OFF

!x = tensor<32x256xbf16>
!w = tensor<256x256xbf16>
func.func @main(%x: !x, %a: !w, %b: !w, %c: !w) -> !x {
  %0 = program.launch @layer(%x, %a) : !x
  %1 = program.launch @layer(%0, %b) : !x
  %2 = program.launch @layer(%1, %c) : !x
  func.return %2 : !x
}
func.func @layer(%x: !x, %w: !w) -> !x {
  %y = graph.contract "ik,kj->ij"(%x, %w) : !x
  func.return %y : !x
}

// CHECK:      program.launch @pipeline1(%x, %a, %b, %c)
// CHECK-NEXT: func.return
// A step reads its weight ahead, and waits only for the result of the step before.
// CHECK:      dispatch.func @layerv2_step{{.*}} reuse = #program.reuse<early = [1]
// CHECK:      pipeline.func @pipeline1
// CHECK:      pipeline.step "layer_step1"({{.*}}, %[[FIRST:\w+]]) {known = #pipeline.operands<>
// CHECK-NEXT: pipeline.step {{.*}}(%[[FIRST]], {{.*}} #pipeline.operands<waits = {{\[\[}}0, 0, 1]]>
// CHECK-NEXT: pipeline.step {{.*}}waits

// OFF-NOT: pipeline
// OFF:     program.launch @layer
// OFF-NOT: pipeline
