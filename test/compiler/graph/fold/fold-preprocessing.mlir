// RUN: ferrule-opt %s --fold-preprocessing="type=u8 layout=nhwc mean=10,20 std=4" | FileCheck %s
// RUN: not ferrule-opt %s --fold-preprocessing="mean=1,2,3" 2>&1 | FileCheck %s --check-prefix=ERROR

// CHECK-LABEL: func @main
// CHECK-SAME: %arg0: tensor<1x3x4x2xi8>
// CHECK-SAME: dtype = "u8"
// CHECK: permutation = [0, 3, 1, 2]
// CHECK: nn.dequantize {{.*}}is_unsigned
// CHECK: dense<[1.000000e+01, 2.000000e+01]>
// CHECK: arith.subf
// CHECK-NEXT: arith.constant 2.500000e-01
// CHECK-NEXT: arith.mulf
// ERROR: mean has 3 values, but input {{.*}} has 2 channels
func.func @main(%x: tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32> {
  return %x : tensor<1x2x3x4xf32>
}
