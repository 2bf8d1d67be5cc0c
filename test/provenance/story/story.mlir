%input = "tf.Input"() : () -> tensor<128x2xf32>
%weights = "tf.Const"() : () -> tensor<2x1xf32>
%bias = "tf.Const"() : () -> tensor<1xf32>
%0 = "tf.BatchMatMul"(%input, %weights) : (tensor<128x2xf32>, tensor<2x1xf32>) -> tensor<128x1xf32>
%1 = "tf.AddV2"(%0, %bias) : (tensor<128x1xf32>, tensor<1xf32>) -> tensor<128x1xf32>
"tf.Output"(%1) : (tensor<128x1xf32>) -> ()
