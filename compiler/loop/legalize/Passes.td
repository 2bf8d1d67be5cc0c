include "ir/Pass.td"

def LowerToReferencePass : LoopPass<"lower-to-reference"> {
  let summary = "Replace operations with the plain loops that define them";
  let needs = ["bufferize"];
  let follows = ["lower-elementwise", "tile-dispatch"];
  let options = [Option<"keepKernels", "keep-kernels", "bool", "false",
                        "Leave what the target has a kernel for">];
}

def FlattenTensorPass : LoopPass<"flatten-tensor"> {
  let summary = "Make every buffer one-dimensional, and every access a linear index";
  let needs = ["lower-tensor-layouts", "lower-to-reference"];
  let follows = ["lower-tvm-builtin"];
  let description = [{
    Sizes, strides and offsets of subviews and reshapes are folded into each load and store. An
    operation that takes a whole buffer, such as a tile or a copy, gets a `loop.view` with the shape.
    The model's signature keeps the shapes of its inputs and outputs.
  }];
}

def Bf16ComputeLegalizePass : LoopPass<"bf16-compute-legalize"> {
  let summary = "Compute bfloat16 arithmetic in f32";
  let description = [{
    Each operation extends its operands and rounds its result back, so no value changes. A temporary
    buffer that only one layer loads and stores holds f32. Inputs, outputs, weights and the buffers
    between layers stay narrow.
  }];
}

def Bf16StorageLegalizePass : LoopPass<"bf16-storage-legalize"> {
  let summary = "Hold bfloat16 values as 16-bit integers with the same bits";
  let needs = ["flatten-tensor", "bf16-compute-legalize"];
  let description = [{
    Buffers, constants and arguments change type, and conversions become `loop.decode_float` and
    `loop.encode_float`, which vectorise. Run `bf16-compute-legalize` first: any arithmetic that is
    left is an error.
  }];
}

def Fp16ComputeLegalizePass : LoopPass<"fp16-compute-legalize"> {
  let summary = "Compute float16 arithmetic in f32";
  let description = [{ As `bf16-compute-legalize`, for IEEE half precision. }];
}

def Fp16StorageLegalizePass : LoopPass<"fp16-storage-legalize"> {
  let summary = "Hold float16 values as 16-bit integers with the same bits";
  let needs = ["flatten-tensor", "fp16-compute-legalize"];
  let description = [{ As `bf16-storage-legalize`, for IEEE half precision. }];
}

def Fp8ComputeLegalizePass : LoopPass<"fp8-compute-legalize"> {
  let summary = "Compute arithmetic on floats of one byte in a wider type";
  let description = [{
    As `bf16-compute-legalize`, for E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0FNU and the 4-bit E2M1FN.
    E8M0FNU always goes to f32, since f16 lacks its range.
  }];
  let options = [Option<"promoteDtype", "promote-dtype", "std::string", "\"float32\"",
                        "The type to compute in: float32 or float16">];
}

def Fp8StorageLegalizePass : LoopPass<"fp8-storage-legalize"> {
  let summary = "Hold floats of one byte as 8-bit integers with the same bits";
  let needs = ["flatten-tensor", "fp8-compute-legalize"];
  let description = [{
    As `bf16-storage-legalize`, for the formats of `fp8-compute-legalize`. A conversion does not
    saturate: what overflows becomes infinity, or NaN in a format without one. E2M1FN has neither,
    and takes its largest value.
  }];
}

def LowerIntrinPass : LoopPass<"lower-intrin"> {
  let summary = "Replace operations with cheaper ones that the target has";
  let description = [{
    A division or remainder by a power of two becomes a shift or a mask where the sign allows it,
    and a square becomes a product. On a target with vectors, `isnan`, `isinf`, `isfinite`, `maxnumf`
    and `minnumf` become comparisons, which have a vector form. None of these changes a result.

    A float that is divided by a constant only to become the argument of `erf` or `tanh`, as in a
    GELU, is multiplied by the reciprocal. That may move the argument's last bit.
  }];
}

def LowerTensorLayoutsPass : LoopPass<"lower-tensor-layouts"> {
  let summary = "Give an allocation with a layout dense storage, and apply the layout to its uses";
  let needs = ["bufferize"];
  let description = [{
    A layout is strides and an offset, or any affine map, such as a blocked one. The storage reaches
    to the last element that the layout can name. The shape must be static, and a layout that is not
    strided allows only loads and stores.
  }];
}

def NarrowDataTypePass : LoopPass<"narrow-data-type"> {
  let summary = "Narrow loop counters, and the indices computed from them, where bounds prove it safe";
  let needs = ["flatten-tensor"];
  let follows = ["stmt-simplify"];
  let description = [{
    A loop is narrowed only if its bounds and every step of the index arithmetic that uses its
    counter fit. MLIR's subscripts are always `index`, so a cast marked `loop.narrow` leads to them,
    and the C uses the counter itself. Run it after `flatten-tensor`.
  }];
  let options = [Option<"targetBits", "target-bits", "unsigned", "32",
                        "The width to narrow to: 8, 16 or 32">];
}

def ForceNarrowIndexToInt32Pass : LoopPass<"force-narrow-index-to-int32"> {
  let summary = "Narrow every loop counter to 32 bits, with no proof";
  let needs = ["flatten-tensor"];
  let description = [{
    For a user who knows that every index fits; if one does not, the result is undefined. Buffers of
    wider integers are an error, except for a variable of one element, which keeps its type. So is a
    constant bound that does not fit.
  }];
}

def PointerValueTypeRewritePass : LoopPass<"pointer-value-type-rewrite"> {
  let summary = "Make a buffer that is only used in whole vectors an array of vectors";
  let needs = ["flatten-tensor"];
  let follows = ["vectorize-loop"];
  let description = [{
    It applies to a buffer on the stack whose every access is a full, aligned vector of its own
    element type. The C then assigns vectors, with no load or store function and no cast.
  }];
}
