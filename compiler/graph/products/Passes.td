include "ir/Pass.td"

def RaiseProductsPass : GraphPass<"raise-products"> {
  let summary = "Write any sum of products of float tensors as matmuls";
  let follows = ["fold-constants"];
  let description = [{
    This takes an `Einsum`, and a `Mul` that only a sum reads. The factors are multiplied two at a
    time, the cheapest pair first. A vector times a matrix that is computed at run time becomes one
    loop nest that walks the matrix as it lies, since a transposition would cost more than the product.
  }];
}

def LowerDynamicProductsPass : GraphPass<"lower-dynamic-products"> {
  let summary = "Multiply bytes whose scale or zero point is known only at run time as integers";
  let follows = ["propagate-qdq", "lower-qdq"];
  let description = [{
    A convolution or matmul of `(x - z) * s` becomes `(sum(x * w) - z * sum(w)) * s`, however the
    model spells the input. `z` and `s` may differ from row to row of a matmul. A convolution's input
    is padded with `z`. The bytes get the sign that the target multiplies.
  }];
  let options = [Option<"toUnsigned", "unsigned", "bool", "false", "Prefer unsigned inputs">];
}

def TrimTapsPass : GraphPass<"trim-taps"> {
  let summary = "Drop the taps of a convolution that only ever read padding";
  let follows = ["fold-into-weights"];
  let description = [{
    A 3x3 window with a dilation of 24 on an image of 24x24 becomes a 1x1 window.
  }];
}

def FitIntegerProductsPass : GraphPass<"fit-integer-products"> {
  let summary = "Take from 8-bit products the zero points that no kernel takes";
  let follows = ["lower-dynamic-products", "offload-mma"];
  let description = [{
    Less their zero point `q`, weights may need nine bits. Where the kernels multiply by bytes, the
    sum becomes `sum(x * w) - q * sum(x)`. If the weights are computed at run time, the input's zero
    point cannot move into the bias, and becomes such a term too.
  }];
  let options = [
    Option<"toUnsigned", "unsigned", "bool", "false", "The kernels take unsigned inputs">,
    Option<"weightBits", "weight-bits", "unsigned", "8", "The widest weights that they take">
  ];
}
