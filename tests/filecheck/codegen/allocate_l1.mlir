// RUN: ttc opt -p allocate-l1 %s | filecheck %s

program.kernels @f() {semaphores = 0} do {
  %a = cb.buffer "a"() {format = bfloat16, pages = 4} : !cb.buffer
  %b = cb.buffer "b"() {format = float32, pages = 2} : !cb.buffer
}

// CHECK:      "a"() {format = bfloat16, index = 0
// CHECK-NEXT: "b"() {format = float32, index = 1
