include "mlir/Pass/PassBase.td"

class C7xPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::nn::NNDialect"];
}

def OffloadMmaPass : C7xPass<"offload-mma"> {
  let summary = "Rewrite each quantised convolution and matmul as a call that the MMA takes";
  let description = [{
    The call is an `nn.conv` marked `nn.library`, whose epilogue spells out the MMA's arithmetic.
    Zero points move into its bias, and its scale becomes a 7-bit factor and a shift. Kernels and
    channels are padded with zeros, and the image with its zero point, until the geometry is one
    that the wrappers list. A layer that cannot be rewritten records why.
  }];
}

def CallFirmwareKernelsPass : C7xPass<"call-firmware-kernels"> {
  let summary = "Give int8 maximum pools to the firmware, whose result for them is exact";
}

def LowerToFixedPointPass : C7xPass<"lower-to-fixed-point"> {
  let summary = "Replace the float arithmetic between integers and a rounding with integer arithmetic";
  let description = [{
    `round(a * x + b * y + c)` becomes `(A * x + B * y + C) >> s`, in 32 bits where that is within
    a quarter of a unit and otherwise in 64. An accumulator first drops the bits that cannot matter.
  }];
}
