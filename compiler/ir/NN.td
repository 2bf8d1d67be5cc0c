#ifndef FERRULE_NN
#define FERRULE_NN

include "ir/NNInterfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def NN_Dialect : Dialect {
  let name = "nn";
  let cppNamespace = "::ferrule::nn";
  let summary = "The neural-network operations that a pass must recognise";
  let description = [{
    Everything else in a graph is `linalg.generic`, `linalg.transpose`, `linalg.fill` or a `tensor`
    operation. As in `linalg`, an operation writes to its `outs` operand, which gives it its
    shape, and works on tensors and buffers alike.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect",
    "::ferrule::mark::FerruleDialect"
  ];
  let hasOperationAttrVerify = 1;
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
}

def NN_Layout : I32EnumAttr<"Layout", "order of an image's dimensions", [
    I32EnumAttrCase<"NCHW", 0, "nchw">, I32EnumAttrCase<"NHWC", 1, "nhwc">]> {
  let cppNamespace = "::ferrule::nn";
}

def NN_PoolKind : I32EnumAttr<"PoolKind", "how a window is reduced", [
    I32EnumAttrCase<"Max", 0, "max">, I32EnumAttrCase<"Sum", 1, "sum">]> {
  let cppNamespace = "::ferrule::nn";
}

def NN_BlockFormat : AttrDef<NN_Dialect, "BlockFormat"> {
  let mnemonic = "blocks";
  let summary = "how a matrix of weights is stored in blocks";
  let description = [{
    Each run of `size` weights of a column is a *block*, whose weights are `(code - zero) * scale`.
    A code is unsigned, and has 4 or 8 `bits`. `scale` is the type of the scales: f16, bf16 or f32.
    `zero` is that of the zero points, i8 (unsigned) or f32; without it, all are `2^(bits - 1)`.
    `kernels/ferrule_block_layout.h` gives the order of the bytes, which is the same on every target.
  }];
  let parameters = (ins "int64_t":$bits, "int64_t":$size, "::mlir::Type":$scale,
    OptionalParameter<"::mlir::Type">:$zero);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def NN_Array : AnyTypeOf<[AnyRankedTensor, AnyMemRef], "ranked tensor or buffer", "::mlir::ShapedType">;

class NN_Op<string mnemonic, list<Trait> traits = []> : Op<NN_Dialect, mnemonic, traits>;

class NN_AccumulatingOp<string mnemonic, list<Trait> traits = []> : NN_Op<mnemonic, traits # [
    AccumulatingOpInterface, DestinationStyleOpInterface,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  dag accumulation = (ins
    Variadic<NN_Array>:$extras, NN_Array:$output, OptionalAttr<AffineMapArrayAttr>:$extra_maps,
    UnitAttr:$input_unsigned, DefaultValuedOptionalAttr<SI64Attr, "0">:$input_zero_point);
  string tailFormat = [{
    (`extras` `(` $extras^ `:` type($extras) `)`)? `outs` `(` $output `:` type($output) `)`
    attr-dict (`epilogue` $epilogue^)? (`->` type($result)^)?
  }];
  string weightedFormat = [{
    `ins` `(` $input `,` $weights `:` type($input) `,` type($weights) `)`
    (`bias` `(` $bias^ `:` type($bias) `)`)?
  }];
  let results = (outs Optional<AnyRankedTensor>:$result);
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputMutable(); }
  }];
  let hasVerifier = 1;
}

def NN_ConvOp : NN_AccumulatingOp<"conv", [AttrSizedOperandSegments]> {
  let summary = "Two-dimensional convolution";
  let description = [{
    Weights are `[O, I / groups, KH, KW]` whatever the `layout` of input and output, and the bias
    is `[O]`, of the accumulator's type. `pads` is top, left, bottom, right, none negative.
    `input_dilations` spreads the input's pixels apart before it is padded, which is how a
    transposed convolution is written. Padding and gaps contribute nothing to the sum.
    `weight_float` is as for `nn.matmul`.
  }];
  let arguments = !con(
    (ins NN_Array:$input, NN_Array:$weights, Optional<NN_Array>:$bias), accumulation,
    (ins NN_Layout:$layout,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{1, 1}">:$strides,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{1, 1}">:$dilations,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{0, 0, 0, 0}">:$pads,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{1, 1}">:$input_dilations,
         DefaultValuedOptionalAttr<SI64Attr, "1">:$groups,
         OptionalAttr<TypeAttr>:$weight_float));
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$weights,
    "::mlir::Value":$bias, "::mlir::Value":$output, "Layout":$layout)>];
  let assemblyFormat = "$layout" # weightedFormat # tailFormat;
}

def NN_MatmulOp : NN_AccumulatingOp<"matmul", [AttrSizedOperandSegments]> {
  let summary = "Matrix product, with leading batch dimensions";
  let description = [{
    `[..., M, K]` times `[..., K, N]`, plus a bias `[N]`. The input has the output's rank; the
    weights have that rank or rank 2. A batch dimension of static size 1 is broadcast.

    Where floats are multiplied by 8-bit weights, `weight_zero_points` may give a number for each of
    the `N` columns. It is taken from each weight of the column before the multiplication.
    With `weight_float`, which is f16 or bf16, the weights are i16 and hold the bits of such floats.
  }];
  let arguments = !con(
    (ins NN_Array:$input, NN_Array:$weights, Optional<NN_Array>:$bias), accumulation,
    (ins OptionalAttr<DenseF32ArrayAttr>:$weight_zero_points, OptionalAttr<TypeAttr>:$weight_float));
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$weights,
    "::mlir::Value":$bias, "::mlir::Value":$output)>];
  let assemblyFormat = weightedFormat # tailFormat;
}

def NN_BlockMatmulOp : NN_AccumulatingOp<"block_matmul", [AttrSizedOperandSegments]> {
  let summary = "Product of floats and a matrix that is stored in blocks";
  let description = [{
    `[..., K]` times `[K, N]`, plus a bias `[N]`. The weights are the bytes that `format` describes,
    as `[panels, blocks, bytes]`.

    With `quantizes_input`, the inputs under each block first become multiples of 1/127 of the
    largest of them, to the nearest even. The products of a block can then be summed as integers.
  }];
  let arguments = !con(
    (ins NN_Array:$input, NN_Array:$weights, Optional<NN_Array>:$bias), accumulation,
    (ins NN_BlockFormat:$format, UnitAttr:$quantizes_input));
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$weights,
    "::mlir::Value":$bias, "::mlir::Value":$output, "BlockFormatAttr":$format)>];
  let assemblyFormat = weightedFormat # tailFormat;
}

def NN_PoolOp : NN_AccumulatingOp<"pool"> {
  let summary = "Maximum or sum over a two-dimensional window";
  let description = [{
    Only the elements of a window that lie inside the input take part, and the output's shape
    says how many windows there are. Without `window`, the window is the whole image. An average
    is a sum followed by a multiplication. The accumulator of a maximum has the input's type and
    ignores the zero point; it is NaN if any element is.
  }];
  let arguments = !con((ins NN_Array:$input), accumulation,
    (ins NN_PoolKind:$kind, NN_Layout:$layout, OptionalAttr<DenseI64ArrayAttr>:$window,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{1, 1}">:$strides,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{1, 1}">:$dilations,
         DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{0, 0, 0, 0}">:$pads));
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$output,
    "PoolKind":$kind, "Layout":$layout)>];
  let assemblyFormat = "$kind $layout `ins` `(` $input `:` type($input) `)`" # tailFormat;
}

class NN_QuantizationOp<string mnemonic> : NN_Op<mnemonic, [
    Pure, DestinationStyleOpInterface, AllTypesMatch<["output", "result"]>]> {
  dag parameters = (ins AnyRankedTensor:$input, AnyRankedTensor:$output, DenseF32ArrayAttr:$scales,
    DenseI64ArrayAttr:$zero_points, OptionalAttr<SI64Attr>:$axis, UnitAttr:$is_unsigned);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    `ins` `(` $input `:` type($input) `)` `outs` `(` $output `:` type($output) `)` attr-dict
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputMutable(); }
    /// Builds the `linalg.generic` that defines this operation's meaning.
    ::mlir::Value expand(::mlir::OpBuilder &builder);
  }];
  let hasVerifier = 1;
}

def NN_QuantizeOp : NN_QuantizationOp<"quantize"> {
  let summary = "`saturate(roundeven(x / scale) + zero_point)`";
  let description = [{
    There is one scale and zero point, or with `axis` one per index of that dimension.
  }];
  let arguments = parameters;
}

def NN_DequantizeOp : NN_QuantizationOp<"dequantize"> {
  let summary = "`f32(x - zero_point) * scale`";
  let arguments = parameters;
}

def NN_DequantizeBlocksOp : NN_Op<"dequantize_blocks", [
    Pure, DestinationStyleOpInterface, AllTypesMatch<["output", "result"]>]> {
  let summary = "`(f32(x) - zero_point) * scale`, with parameters for each block";
  let description = [{
    `block_size` indices of `axis` in a row share a scale and a zero point. The last block may be
    shorter. `allows_quantized_input` says that the model lets a product with these weights quantise
    its other factor.
  }];
  let arguments = (ins StaticShapeTensorOf<[I8]>:$input, StaticShapeTensorOf<[F32]>:$scales,
    StaticShapeTensorOf<[F32]>:$zero_points, StaticShapeTensorOf<[F32]>:$output, SI64Attr:$axis,
    SI64Attr:$block_size, UnitAttr:$is_unsigned, UnitAttr:$allows_quantized_input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    `ins` `(` $input `,` $scales `,` $zero_points `:` type($input) `,` type($scales) `,`
    type($zero_points) `)` `outs` `(` $output `:` type($output) `)` attr-dict
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputMutable(); }
    /// Builds the `linalg.generic` that defines this operation's meaning.
    ::mlir::Value expand(::mlir::OpBuilder &builder);
  }];
  let hasVerifier = 1;
}

def NN_CompositeOp : NN_Op<"composite", [RecursiveMemoryEffects, RecursivelySpeculatable, SingleBlock]> {
  let summary = "A matched pattern that awaits its check";
  let description = [{
    The body holds the matched operations unchanged and uses values from outside directly, so
    inlining it gives back the graph as it was.
  }];
  let arguments = (ins StrAttr:$pattern);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$pattern attr-dict-with-keyword `->` type($result) $region";
  let extraClassDeclaration = [{
    /// Replaces the composite with its body.
    void inlineBody(::mlir::RewriterBase &rewriter);
  }];
  let hasRegionVerifier = 1;
}

def NN_YieldOp : NN_Op<"yield", [Pure, Terminator]> {
  let summary = "Gives the value of an epilogue or a composite";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def NN_RoundSaturateOp : NN_Op<"round_saturate", [Pure, Elementwise]> {
  let summary = "`clamp(roundeven(x) + zero_point, min, max)` on a scalar or a vector";
  let description = [{
    The last step of every quantised layer. NaN gives `min`. The bounds are the integers meant,
    such as 0 and 255 for uint8, and lie within 2^22 of the zero point.
  }];
  let arguments = (ins FloatLike:$value, SI64Attr:$zero_point, SI64Attr:$min, SI64Attr:$max);
  let results = (outs SignlessIntegerLike:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$value,
    "const Saturation &":$saturation), [{
      build($_builder, $_state, type, value, saturation.zeroPoint, saturation.min, saturation.max);
  }]>];
  let assemblyFormat = [{
    $value `plus` $zero_point `in` `[` $min `,` $max `]` attr-dict `:` type($value) `to` type($result)
  }];
  let extraClassDeclaration = [{
    Saturation getSaturation() { return {getZeroPoint(), getMin(), getMax()}; }
  }];
  let hasVerifier = 1;
}

def NN_RescaleOp : NN_Op<"rescale", [Pure, Elementwise, AllTypesMatch<["multiplier", "shift", "result"]>]> {
  let summary = "`clamp(x * multiplier / 2^(31 + shift) + zero_point, min, max)`, as TensorFlow Lite rounds";
  let description = [{
    An i32 is rounded twice: the product over 2^31 with ties upwards, and that over 2^shift with ties
    away from zero. `shift` is from 0 to 31. `normal` promises a multiplier of at least 2^30 and a
    shift of at least 1, which takes fewer instructions.

    An i64 is rounded once, with ties upwards. Its multiplier has 15 bits, and the divisor is 2^shift.
  }];
  let arguments = (ins SignlessIntegerLike:$value, SignlessIntegerLike:$multiplier,
    SignlessIntegerLike:$shift, SI64Attr:$zero_point, SI64Attr:$min, SI64Attr:$max, UnitAttr:$normal);
  let results = (outs SignlessIntegerLike:$result);
  let assemblyFormat = [{
    $value `by` $multiplier `shift` $shift `plus` $zero_point `in` `[` $min `,` $max `]` attr-dict
    `:` type($value) `to` type($result)
  }];
  let extraClassDeclaration = [{
    Saturation getSaturation() { return {getZeroPoint(), getMin(), getMax()}; }
  }];
  let hasVerifier = 1;
}

def NN_LookupOp : NN_Op<"lookup", [Pure, Elementwise, AllTypesMatch<["index", "result"]>]> {
  let summary = "The entry of a 256-byte table at the low eight bits of `index`, zero-extended";
  let arguments = (ins SignlessIntegerLike:$index,
    ConfinedAttr<DenseI8ArrayAttr, [DenseArrayCount<256>]>:$table);
  let results = (outs SignlessIntegerLike:$result);
  let assemblyFormat = "$index `in` $table attr-dict `:` type($index)";
}

#endif
