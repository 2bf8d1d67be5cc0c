// RUN: ferrule-opt %s --split-input-file --lower-planar-pools | FileCheck %s

// CHECK-LABEL: func @main
// CHECK-NOT: nn.pool
// CHECK: memref.alloca() {{.*}} memref<512xf32>
// CHECK: scf.for {{.*}} to %c32
// CHECK: arith.maximumf
// CHECK: scf.for {{.*}} to %c16
// CHECK: arith.maximumf
module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  func.func @main(%x: memref<1x1x2x32xf32>, %y: memref<1x1x1x16xf32>) {
    nn.pool max nchw ins(%x : memref<1x1x2x32xf32>) outs(%y : memref<1x1x1x16xf32>)
        {window = array<i64: 2, 2>, strides = array<i64: 2, 2>}
    return
  }
}

// -----

module attributes {ferrule.target = "c_static -mcpu=x86-64-v3"} {
  // CHECK-LABEL: func @whole_image
  // CHECK: linalg.generic {{.*}}["parallel", "reduction", "reduction"]
  func.func @whole_image(%x: memref<1x40x7x7xf32>, %y: memref<1x40x1x1xf32>) {
    nn.pool sum nchw ins(%x : memref<1x40x7x7xf32>) outs(%y : memref<1x40x1x1xf32>)
    return
  }

  // CHECK-LABEL: func @short_rows
  // CHECK: nn.pool
  func.func @short_rows(%x: memref<1x9x4x4xf32>, %y: memref<1x9x2x2xf32>) {
    nn.pool max nchw ins(%x : memref<1x9x4x4xf32>) outs(%y : memref<1x9x2x2xf32>)
        {window = array<i64: 2, 2>, strides = array<i64: 2, 2>}
    return
  }
}
