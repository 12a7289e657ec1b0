// RUN: ttc opt -p insert-copies %s | filecheck %s

!t = tensor<8xf32>
func.func private @update(!t) -> !t
func.func @main(%kept: !t, %given: !t) -> (!t, !t, !t) attributes {donated = [#builtin.int<1>]} {
  %a = program.launch @update(%kept) {in_place = 1} : !t
  %b = program.launch @update(%given) {in_place = 1} : !t
  %c = program.launch @update(%a) {in_place = 1} : !t
  %d = graph.while(%c) {trips = 3} : !t do {
  ^bb0(%carried: !t):
    %e = program.launch @update(%carried) {in_place = 1} : !t
    graph.yield(%e)
  }
  func.return %b, %c, %d : !t, !t, !t
}

// CHECK:      %[[KEPT:.*]] = program.launch @copy1(%kept)
// CHECK-NEXT: %a = program.launch @update(%[[KEPT]])
// CHECK-NEXT: %b = program.launch @update(%given)
// CHECK-NEXT: %c = program.launch @update(%a)
// CHECK-NEXT: %[[C:.*]] = program.launch @copy1(%c)
// CHECK-NEXT: graph.while(%[[C]])
// CHECK-NEXT: ^bb0
// CHECK-NEXT: program.launch @update(%carried)
