// What the whole pipeline prints parses back to the same IR.
// RUN: ferrule-opt %s --materialize-padding --bufferize --elide-copies --form-layers --tile-layers -o %t.tiled
// RUN: ferrule-opt %t.tiled | diff - %t.tiled
// RUN: ferrule-opt %t.tiled --lower-elementwise --tile-dispatch --flatten-tensor --vectorize-loop \
// RUN:   --storage-rewrite --outline-scopes --split-host-device -o %t.final
// RUN: ferrule-opt %t.final | diff - %t.final
// RUN: FileCheck %s < %t.final

// CHECK-DAG: nn.round_saturate
// CHECK-DAG: loop.store
// CHECK-DAG: loop.launch
module attributes {ferrule.target = "c_static -mcpu=x86-64-v4-vnni"} {
  func.func @main(%x: tensor<1x31x31x20xi8>) -> tensor<1x31x31x20xi8> {
    %w = arith.constant dense<1> : tensor<20x20x3x3xi8>
    %empty = tensor.empty() : tensor<1x31x31x20xi8>
    %0 = nn.conv nhwc ins(%x, %w : tensor<1x31x31x20xi8>, tensor<20x20x3x3xi8>)
      outs(%empty : tensor<1x31x31x20xi8>) {pads = array<i64: 1, 1, 1, 1>} epilogue {
    ^bb0(%sum: i32):
      %real = arith.sitofp %sum : i32 to f32
      %byte = nn.round_saturate %real plus 1 in [-128, 127] : f32 to i8
      nn.yield %byte : i8
    } -> tensor<1x31x31x20xi8>
    return %0 : tensor<1x31x31x20xi8>
  }
}
