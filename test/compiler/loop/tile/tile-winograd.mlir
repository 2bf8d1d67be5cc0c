// RUN: ferrule-opt %s --split-input-file --tile-winograd | FileCheck %s

module attributes {ferrule.target = "c_static -mcpu=x86-64-v4"} {
  memref.global "private" constant @w : memref<64x64x3x3xf32> = dense<1.0>

  // CHECK-LABEL: func @large
  // CHECK: loop.is_balanced {{.*}} memref<6x6x64xf32
  // CHECK: loop.tile winograd_input {{.*}} memref<6x6x16xf32
  // CHECK: nn.matmul {{.*}} memref<36x64x64xf32
  // CHECK: scf.if
  // CHECK: loop.tile winograd_output {{.*}} memref<4x4x16xf32
  // CHECK: } else {
  // CHECK: nn.conv {{.*}} memref<1x3x6x64xf32{{.*}}loop.cold
  func.func @large(%x: memref<1x30x30x64xf32>, %y: memref<1x28x28x64xf32>) {
    %w = memref.get_global @w : memref<64x64x3x3xf32>
    nn.conv nhwc ins(%x, %w : memref<1x30x30x64xf32>, memref<64x64x3x3xf32>) outs(%y : memref<1x28x28x64xf32>)
    return
  }

  // Weights of one sign, and a square root that would turn -1e-7 into NaN.
  // CHECK-LABEL: func @root
  // CHECK-NOT: loop.tile
  // CHECK: math.sqrt
  func.func @root(%x: memref<1x30x30x64xf32>, %y: memref<1x28x28x64xf32>) {
    %w = memref.get_global @w : memref<64x64x3x3xf32>
    %t = memref.alloc() : memref<1x28x28x64xf32>
    nn.conv nhwc ins(%x, %w : memref<1x30x30x64xf32>, memref<64x64x3x3xf32>) outs(%t : memref<1x28x28x64xf32>)
    linalg.map ins(%t : memref<1x28x28x64xf32>) outs(%y : memref<1x28x28x64xf32>) (%sum: f32, %out: f32) {
      %root = math.sqrt %sum : f32
      linalg.yield %root : f32
    }
    return
  }

  // With so few pixels, reading the larger weights costs more than the multiplications saved.
  // CHECK-LABEL: func @tiny
  // CHECK-NOT: loop.tile
  // CHECK: return
  func.func @tiny(%x: memref<1x4x4x64xf32>, %y: memref<1x2x2x64xf32>) {
    %w = memref.get_global @w : memref<64x64x3x3xf32>
    nn.conv nhwc ins(%x, %w : memref<1x4x4x64xf32>, memref<64x64x3x3xf32>) outs(%y : memref<1x2x2x64xf32>)
    return
  }

  // Every second pixel of every second row.
  // CHECK-LABEL: func @dilated
  // CHECK: loop.is_balanced {{.*}} memref<6x6x64xf32, strided<[4608, 128, 1]
  // CHECK: loop.tile winograd_output {{.*}} memref<4x4x16xf32, strided<[4096, 128, 1]
  func.func @dilated(%x: memref<1x36x36x64xf32>, %y: memref<1x32x32x64xf32>) {
    %w = memref.get_global @w : memref<64x64x3x3xf32>
    nn.conv nhwc ins(%x, %w : memref<1x36x36x64xf32>, memref<64x64x3x3xf32>) outs(%y : memref<1x32x32x64xf32>)
      {dilations = array<i64: 2, 2>}
    return
  }

  // CHECK-LABEL: func @strided
  // CHECK-NOT: loop.tile
  func.func @strided(%x: memref<1x57x57x64xf32>, %y: memref<1x28x28x64xf32>) {
    %w = memref.get_global @w : memref<64x64x3x3xf32>
    nn.conv nhwc ins(%x, %w : memref<1x57x57x64xf32>, memref<64x64x3x3xf32>) outs(%y : memref<1x28x28x64xf32>)
      {strides = array<i64: 2, 2>}
    return
  }
}

// -----

module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  memref.global "private" constant @w : memref<64x64x3x3xi8> = dense<100>
  memref.global "private" constant @b : memref<64xi32> = dense<5>

  // Bytes need no test. The sums come out 576 times too large, and 954437177 * 9 is 1 in 32 bits.
  // CHECK-LABEL: func @bytes
  // CHECK-NOT: loop.is_balanced
  // CHECK: loop.tile winograd_input {{.*}} memref<6x6x16xi16{{.*}} {input_unsigned}
  // CHECK: nn.matmul {{.*}} memref<36x64x64xi16
  // CHECK: loop.tile winograd_output {{.*}} memref<4x4x8xi32
  // CHECK: arith.constant 954437177
  // CHECK: arith.muli
  // CHECK: arith.shrsi
  // CHECK: arith.addi
  // CHECK-NOT: nn.conv
  func.func @bytes(%x: memref<1x30x30x64xi8>, %y: memref<1x28x28x64xi32>) {
    %w = memref.get_global @w : memref<64x64x3x3xi8>
    %b = memref.get_global @b : memref<64xi32>
    nn.conv nhwc ins(%x, %w : memref<1x30x30x64xi8>, memref<64x64x3x3xi8>) bias(%b : memref<64xi32>)
      outs(%y : memref<1x28x28x64xi32>) {input_unsigned}
    return
  }
}

// -----

// A dot product of bytes does twice the work of one of halfwords.
// CHECK-LABEL: func @with_vnni
// CHECK-NOT: loop.tile
module attributes {ferrule.target = "c_static -mcpu=x86-64-v4-vnni"} {
  memref.global "private" constant @w : memref<64x64x3x3xi8> = dense<100>
  func.func @with_vnni(%x: memref<1x30x30x64xi8>, %y: memref<1x28x28x64xi32>) {
    %w = memref.get_global @w : memref<64x64x3x3xi8>
    nn.conv nhwc ins(%x, %w : memref<1x30x30x64xi8>, memref<64x64x3x3xi8>) outs(%y : memref<1x28x28x64xi32>)
      {input_unsigned}
    return
  }
}
