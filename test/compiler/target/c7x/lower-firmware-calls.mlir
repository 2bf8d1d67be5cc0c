// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --flatten-tensor --lower-firmware-calls | FileCheck %s
// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --flatten-tensor --lower-firmware-calls --lower-to-reference | FileCheck %s --check-prefix=PLAIN

// CHECK-LABEL: func @pool
// CHECK: loop.library_call "c7x_int8_max_pool"(%{{.+}}, %{{.+}}, %c1{{[_0-9]*}}, %c2{{[_0-9]*}}, %c4{{[_0-9]*}}, %c4{{[_0-9]*}}, %c3{{.+}} computes {
// CHECK-NEXT: nn.pool max
// PLAIN-LABEL: func @pool
// PLAIN-NOT: loop.library_call
// PLAIN: arith.maxsi
func.func @pool(%x: memref<1x2x4x4xi8>, %y: memref<1x2x3x3xi8>) {
  nn.pool max nchw ins(%x : memref<1x2x4x4xi8>) outs(%y : memref<1x2x3x3xi8>)
    {window = array<i64: 2, 2>, nn.library = {function = "c7x_int8_max_pool"}}
  return
}

// -----

#channel = affine_map<(n, c, y, x) -> (c)>
!part = memref<8xi8, strided<[1], offset: ?>>
!bias = memref<8xi32, strided<[1], offset: ?>>
!planes = memref<1x8x5x5xi8, strided<[400, 25, 5, 1], offset: ?>>

// A tile of the channels passes whole arrays, and its first channel.
// CHECK-LABEL: func @tile
// CHECK-SAME: %[[BIAS:[a-z0-9]+]]: memref<16xi32>, %[[SCALES:[a-z0-9]+]]: memref<16xi8>, %{{.+}}: memref<400xi8>, %[[FIRST:[a-z0-9]+]]: index
// CHECK: %[[WHOLE:.+]] = loop.rewind %{{.+}} by %[[FIRST]] times 25
// CHECK: loop.library_call "mmalib_conv2d_i8_sliced"(%{{.+}}, %{{.+}}, %[[BIAS]], %[[SCALES]], %[[SCALES]], %[[WHOLE]], {{.+}}, %[[FIRST]]) {untyped_pointers}
// CHECK-NEXT: unconfirmed = ["a call may have 8 output channels
// PLAIN-LABEL: func @tile
// PLAIN-NOT: loop.rewind
// PLAIN: arith.muli
func.func @tile(%x: memref<1x4x5x5xi8>, %w: memref<8x4x1x1xi8>, %biases: memref<16xi32>,
                %scales: memref<16xi8>, %y: memref<400xi8>, %first: index) {
  %offset = affine.apply affine_map<()[first] -> (first * 25)>()[%first]
  %bias = loop.view %biases[%first] : memref<16xi32> to !bias
  %scale = loop.view %scales[%first] : memref<16xi8> to !part
  %planes = loop.view %y[%offset] : memref<400xi8> to !planes
  nn.conv nchw ins(%x, %w : memref<1x4x5x5xi8>, memref<8x4x1x1xi8>) bias(%bias : !bias)
    extras(%scale, %scale : !part, !part) outs(%planes : !planes)
    {extra_maps = [#channel, #channel], nn.library = {function = "mmalib_conv2d_i8", offloaded}}
    epilogue {
    ^bb0(%sum: i32, %factor: i8, %shift: i8):
      %byte = arith.trunci %sum : i32 to i8
      nn.yield %byte : i8
    }
  return
}

// -----

func.func @unknown(%x: memref<1x2x4x4xi8>, %y: memref<1x2x3x3xi8>) {
  // expected-error @below {{the firmware does not export 'my_pool'}}
  nn.pool max nchw ins(%x : memref<1x2x4x4xi8>) outs(%y : memref<1x2x3x3xi8>)
    {window = array<i64: 2, 2>, nn.library = {function = "my_pool"}}
  return
}

// -----

func.func @mismatch(%x: memref<1x2x4x4xi8>, %y: memref<1x2x3x3xi8>) {
  // expected-error @below {{is not what 'mmalib_conv2d_i8' computes}}
  nn.pool max nchw ins(%x : memref<1x2x4x4xi8>) outs(%y : memref<1x2x3x3xi8>)
    {window = array<i64: 2, 2>, nn.library = {function = "mmalib_conv2d_i8"}}
  return
}
