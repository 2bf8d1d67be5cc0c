// RUN: ferrule-opt %s --call-firmware-kernels | FileCheck %s

!image = tensor<1x2x4x32xi8>
!pooled = tensor<1x2x2x16xi8>

// The firmware compares signed bytes only, and would take the border of a 3x3 window one by one.
// CHECK: nn.pool max {{.*}}nn.library = {function = "c7x_int8_max_pool"}
// CHECK-NOT: nn.library
func.func @main(%x: !image, %to: !pooled) -> (!pooled, !pooled, !pooled) {
  %a = nn.pool max nchw ins(%x : !image) outs(%to : !pooled)
    {window = array<i64: 2, 2>, strides = array<i64: 2, 2>} -> !pooled
  %b = nn.pool max nchw ins(%x : !image) outs(%to : !pooled)
    {input_unsigned, window = array<i64: 2, 2>, strides = array<i64: 2, 2>} -> !pooled
  %c = nn.pool max nchw ins(%x : !image) outs(%to : !pooled)
    {window = array<i64: 3, 3>, strides = array<i64: 2, 2>, pads = array<i64: 1, 1, 1, 1>} -> !pooled
  return %a, %b, %c : !pooled, !pooled, !pooled
}
