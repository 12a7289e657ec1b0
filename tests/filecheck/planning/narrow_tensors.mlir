// RUN: ttc opt -p set-layouts --split-input-file %s | ttc opt -p narrow-tensors --split-input-file | filecheck %s

// A mask between launches takes a byte, and so does an int8 argument. An index keeps 32 bits.
builtin.module attributes {layout.ports = #layout.ports<types = [int8, uint8, none]>} {
  func.func @main(%x: tensor<64x64xi32>, %at: tensor<64x64xi32>) -> tensor<64x64xi32> {
    %0 = program.launch @test(%x) : tensor<64x64xi1>
    %1 = program.launch @take(%0, %x, %at) : tensor<64x64xi32>
    func.return %1 : tensor<64x64xi32>
  }
  func.func private @test(%x: tensor<64x64xi32>) -> tensor<64x64xi1> {
    %0 = graph.map "convert"(%x) : tensor<64x64xi1>
    func.return %0 : tensor<64x64xi1>
  }
  func.func private @take(%m: tensor<64x64xi1>, %x: tensor<64x64xi32>, %at: tensor<64x64xi32>) -> tensor<64x64xi32> {
    %0 = graph.view(%x, %at) {access = #graph.access<(i: 64, j: 64) -> (i, clamp(op1[i, j], 0, 63))>} : tensor<64x64xi32>
    %1 = graph.map "select"(%m, %0, %x) : tensor<64x64xi32>
    func.return %1 : tensor<64x64xi32>
  }
}
// CHECK:      @main(%x: tensor<64x64xi32, #layout.tensor<order = tiled, narrow = int8>>, %at: tensor<64x64xi32, #layout.tensor<order = tiled>>)
// CHECK-NEXT: program.launch @test({{.*}}xi1, #layout.tensor<order = tiled, narrow = uint8>>
// CHECK-NEXT: program.launch @take({{.*}}xi32, #layout.tensor<order = tiled>>
