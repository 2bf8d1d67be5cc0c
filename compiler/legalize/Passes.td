include "mlir/Pass/PassBase.td"

class LegalizePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::ferrule::loop::LoopDialect"];
}

def Bf16ComputeLegalizePass : LegalizePass<"bf16-compute-legalize"> {
  let summary = "Compute bfloat16 arithmetic in f32";
  let description = [{
    Each operation extends its operands and rounds its result back, so no value changes. A temporary
    buffer that only one layer loads and stores holds f32. Inputs, outputs, weights and the buffers
    between layers stay narrow.
  }];
}

def Bf16StorageLegalizePass : LegalizePass<"bf16-storage-legalize"> {
  let summary = "Hold bfloat16 values as 16-bit integers with the same bits";
  let description = [{
    Buffers, constants and arguments change type, and conversions become `loop.decode_float` and
    `loop.encode_float`, which vectorise. Run `bf16-compute-legalize` first: any arithmetic that is
    left is an error.
  }];
}

def Fp16ComputeLegalizePass : LegalizePass<"fp16-compute-legalize"> {
  let summary = "Compute float16 arithmetic in f32";
  let description = [{ As `bf16-compute-legalize`, for IEEE half precision. }];
}

def Fp16StorageLegalizePass : LegalizePass<"fp16-storage-legalize"> {
  let summary = "Hold float16 values as 16-bit integers with the same bits";
  let description = [{ As `bf16-storage-legalize`, for IEEE half precision. }];
}

def Fp8ComputeLegalizePass : LegalizePass<"fp8-compute-legalize"> {
  let summary = "Compute arithmetic on floats of one byte in a wider type";
  let description = [{
    As `bf16-compute-legalize`, for E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0FNU and the 4-bit E2M1FN.
    E8M0FNU always goes to f32, since f16 lacks its range.
  }];
  let options = [Option<"promoteDtype", "promote-dtype", "std::string", "\"float32\"",
                        "The type to compute in: float32 or float16">];
}

def Fp8StorageLegalizePass : LegalizePass<"fp8-storage-legalize"> {
  let summary = "Hold floats of one byte as 8-bit integers with the same bits";
  let description = [{
    As `bf16-storage-legalize`, for the formats of `fp8-compute-legalize`. A conversion does not
    saturate: what overflows becomes infinity, or NaN in a format without one. E2M1FN has neither,
    and takes its largest value.
  }];
}
