// RUN: ferrule-opt %s --call-firmware-kernels | FileCheck %s

!image = tensor<1x2x4x4xi8>
!pooled = tensor<1x2x3x3xi8>

// The firmware compares signed bytes only.
// CHECK: nn.pool max {{.*}}nn.library = {function = "c7x_int8_max_pool"}
// CHECK-NOT: nn.library
func.func @main(%x: !image, %to: !pooled) -> (!pooled, !pooled) {
  %a = nn.pool max nchw ins(%x : !image) outs(%to : !pooled) {window = array<i64: 2, 2>} -> !pooled
  %b = nn.pool max nchw ins(%x : !image) outs(%to : !pooled)
    {input_unsigned, window = array<i64: 2, 2>} -> !pooled
  return %a, %b : !pooled, !pooled
}
