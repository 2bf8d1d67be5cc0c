// RUN: ferrule-opt %s --nest-concats | FileCheck %s

// CHECK-LABEL: func @growing
// CHECK: %[[AB:.*]] = tensor.concat dim(0) %arg0, %arg1
// CHECK: tensor.concat dim(0) %[[AB]], %arg2
func.func @growing(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %ab = tensor.concat dim(0) %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %abc = tensor.concat dim(0) %a, %b, %c : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %ab, %abc : tensor<4xf32>, tensor<6xf32>
}

// CHECK-LABEL: func @another_order
// CHECK: tensor.concat dim(0) %arg0, %arg2, %arg1
func.func @another_order(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %ab = tensor.concat dim(0) %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %acb = tensor.concat dim(0) %a, %c, %b : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<6xf32>
  return %ab, %acb : tensor<4xf32>, tensor<6xf32>
}
