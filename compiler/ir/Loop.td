#ifndef FERRULE_LOOP
#define FERRULE_LOOP

include "ir/NNInterfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def Loop_Dialect : Dialect {
  let name = "loop";
  let cppNamespace = "::ferrule::loop";
  let summary = "What loop IR needs beyond memref, scf, affine, arith and math";
  let description = [{
    A *root* is dense memory with exactly one declaration: an argument, an allocation, a global, a
    `memref.view` of the arena, a `loop.abi_buffer` or a `loop.pointer`. All other buffers are views
    of a root.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let dependentDialects = [
    "::ferrule::nn::NNDialect", "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

class Loop_Op<string mnemonic, list<Trait> traits = []> : Op<Loop_Dialect, mnemonic, traits>;

def Loop_ViewOp : Loop_Op<"view", [Pure, AttrSizedOperandSegments, ViewLikeOpInterface]> {
  let summary = "Any strided view of a root";
  let description = [{
    Offset and strides count elements from the root's start. Unlike a subview it may repeat
    elements, as the windows of a convolution and a broadcast do.
  }];
  let arguments = (ins AnyMemRef:$root, Index:$offset, Variadic<Index>:$sizes,
    Variadic<Index>:$strides);
  let results = (outs AnyStridedMemRef:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$root, "::mlir::Value":$offset,
    "::llvm::ArrayRef<::mlir::OpFoldResult>":$sizes,
    "::llvm::ArrayRef<::mlir::OpFoldResult>":$strides)>];
  let assemblyFormat = [{
    $root `[` $offset `]` (`sizes` `(` $sizes^ `)`)? (`strides` `(` $strides^ `)`)? attr-dict
    `:` type($root) `to` type($result)
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getViewSource() { return getRoot(); }
    ::llvm::SmallVector<::mlir::OpFoldResult> getMixedSizes();
    ::llvm::SmallVector<::mlir::OpFoldResult> getMixedStrides();
  }];
  let hasVerifier = 1;
}

def Loop_PointerOp : Loop_Op<"pointer", [Pure, ViewLikeOpInterface]> {
  let summary = "The rest of a root from an element on, as a root of unknown length";
  let arguments = (ins AnyMemRef:$root, Index:$offset);
  let results = (outs MemRefRankOf<[AnyType], [1]>:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$root, "::mlir::Value":$offset)>];
  let assemblyFormat = "$root `[` $offset `]` attr-dict `:` type($root) `to` type($result)";
  let extraClassDeclaration = [{
    ::mlir::Value getViewSource() { return getRoot(); }
  }];
}

def Loop_TileKind : I32EnumAttr<"TileKind", "what a tile accumulates", [
    I32EnumAttrCase<"Matmul", 0, "matmul">, I32EnumAttrCase<"Depthwise", 1, "depthwise">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Sum", 3, "sum">,
    I32EnumAttrCase<"WinogradInput", 4, "winograd_input">,
    I32EnumAttrCase<"WinogradOutput", 5, "winograd_output">]> {
  let cppNamespace = "::ferrule::loop";
}

def Loop_BlockFormat : Attr<CPred<"::llvm::isa<::ferrule::nn::BlockFormatAttr>($_self)">,
                            "a format of blocks"> {
  let storageType = "::ferrule::nn::BlockFormatAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
  let constBuilderCall = "$0";
}

def Loop_TileOp : Loop_Op<"tile", [AttrSizedOperandSegments, AccumulatingOpInterface,
    DestinationStyleOpInterface, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "One register tile: a whole reduction for a few pixels and channels";
  let description = [{
    The output is `[rows, columns, channels]` and the input has rank 5. Element `[r, c, n]` starts
    at `bias[n]` and takes in, over the taps `i, j`:

    | kind | term |
    |---|---|
    | `matmul` | `input[r, c, i, j, k] * weights[i, j, s / G, n, s % G]` for all `k`, in slot `s` |
    | `depthwise` | `input[r, c, i, j, n] * weights[0, j, i / G, n, i % G]` |
    | `max`, `sum` | `input[r, c, i, j, n]` |
    | `winograd_input`, `winograd_output` | `M[r, i] * input[0, 0, i, j, n] * M[c, j]` |

    `G`, the last dimension of the weights, is how many products a dot-product instruction sums.
    `matmulSlot` gives `s`, and unused slots hold zero. `M` is the Winograd matrix of that size,
    for floats or for integers. Integer sums wrap.
    A float matmul takes `weight_zero_points[n]`, if given, from each weight before it multiplies.
    With `weight_float`, its weights are the bits of f16 or bf16 numbers. No integer weight has a
    greater magnitude than `weight_bound`, which lets a kernel add products in fewer bits. With
    `short_sum`, no such sum of bytes leaves 16 bits: 2 for the products of neighbours, and 4 also
    for two such pairs that lie four apart in a run of eight.

    A matmul with a `block_format` has one row, and weights of `[panels, blocks, 1, 1, bytes]`. Its
    term is `input[0, c, 0, j, k]` times weight `k` of block `j`. An input of bytes has
    `input_scales`, where `[c, j, 0]` is the scale of those under a block and `[c, j, 1]` their sum.

    A last tile that would overhang is moved back to overlap the one before it, and `skip` gives
    the leading rows and columns that it must then leave unwritten.

    With `microkernel`, the named C function does the work; such a tile has no epilogue and no
    `skip`. With `padded_output` it may write whole vectors past the last channel. `prefetch` is a
    hint: the offset from the weights of what to fetch meanwhile, and how far to advance a step.
  }];
  let arguments = (ins Loop_TileKind:$kind,
    MemRefRankOf<[AnyType], [5]>:$input, Optional<MemRefRankOf<[AnyType], [5]>>:$weights,
    Optional<MemRefRankOf<[F32], [1]>>:$weight_zero_points,
    Optional<MemRefRankOf<[F32], [3]>>:$input_scales,
    Optional<MemRefRankOf<[AnyType], [1]>>:$bias, Variadic<MemRefRankOf<[AnyType], [3]>>:$extras,
    MemRefRankOf<[AnyType], [3]>:$output, Variadic<Index>:$skip, Variadic<Index>:$prefetch,
    OptionalAttr<AffineMapArrayAttr>:$extra_maps, UnitAttr:$input_unsigned,
    DefaultValuedOptionalAttr<SI64Attr, "0">:$input_zero_point, OptionalAttr<StrAttr>:$microkernel,
    UnitAttr:$padded_output, OptionalAttr<TypeAttr>:$weight_float,
    OptionalAttr<I64Attr>:$weight_bound, OptionalAttr<I64Attr>:$short_sum,
    OptionalAttr<Loop_BlockFormat>:$block_format);
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let builders = [OpBuilder<(ins "TileKind":$kind, "::mlir::Value":$input, "::mlir::Value":$weights,
    "::mlir::Value":$bias, "::mlir::Value":$output)>];
  let assemblyFormat = [{
    $kind `ins` `(` $input `:` type($input) `)` (`weights` `(` $weights^ `:` type($weights) `)`)?
    (`less` `(` $weight_zero_points^ `:` type($weight_zero_points) `)`)?
    (`scales` `(` $input_scales^ `:` type($input_scales) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)? (`extras` `(` $extras^ `:` type($extras) `)`)?
    `outs` `(` $output `:` type($output) `)` (`skip` `(` $skip^ `)`)?
    (`prefetch` `(` $prefetch^ `)`)? attr-dict (`epilogue` $epilogue^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputMutable(); }
  }];
  let hasVerifier = 1;
}

def Loop_ScopeOp : Loop_Op<"scope", [RecursiveMemoryEffects, NoTerminator, SingleBlock,
                                     NoRegionArguments]> {
  let summary = "Code that becomes a C function of its own";
  let description = [{
    A scope with `layer` is a row of the manifest. The others are shared where they are equal.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<DictionaryAttr>:$layer);
  let regions = (region SizedRegion<1>:$region);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name)>];
  let assemblyFormat = "$name attr-dict-with-keyword $region";
}

def Loop_RangesOp : Loop_Op<"ranges", [RecursiveMemoryEffects, NoTerminator, SingleBlock]> {
  let summary = "Runs its body on disjoint ranges `[begin, end)` that cover `[0, count)`";
  let description = [{
    The caller's threads decide the ranges, and run them at the same time. Unlike an `scf.parallel`,
    the body sees its whole range, so it can set up once, and use `begin` to pick scratch memory
    that no other thread has.
  }];
  let arguments = (ins Index:$count);
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::Value":$count)>];
  let assemblyFormat = "$count attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Loop_DeviceOp : Loop_Op<"device", [RecursiveMemoryEffects, NoTerminator, SingleBlock,
                                       NoRegionArguments]> {
  let summary = "Code that runs once, on the device";
  let description = [{
    The device is the DSP or the pool of workers. The bodies of `scf.parallel` and `loop.ranges` run
    there too.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Loop_AllReduceOp : Loop_Op<"all_reduce", [AllTypesMatch<["value", "identity", "result"]>,
                                              HasParent<"::mlir::scf::ParallelOp">]> {
  let summary = "Combines one value from each iteration of a parallel loop, and gives all the result";
  let description = [{
    Values are combined in the order of the iterations, starting from `identity`, which is defined
    outside the loop. What any iteration wrote before this operation, all can read after it.
  }];
  let arguments = (ins SignlessIntegerOrFloatLike:$value, SignlessIntegerOrFloatLike:$identity);
  let results = (outs SignlessIntegerOrFloatLike:$result);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = "$value `from` $identity attr-dict `:` type($value) $combiner";
  let hasRegionVerifier = 1;
}

def Loop_LaunchOp : Loop_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls `task(operands..., begin, end)` on ranges that cover `[0, count)`";
  let description = [{ The calls may run at the same time, on the caller's threads. }];
  let arguments = (ins FlatSymbolRefAttr:$task, Index:$count, Variadic<AnyType>:$arguments);
  let assemblyFormat = "$task `[` $count `]` `(` $arguments `)` attr-dict `:` `(` type($arguments) `)`";
}

def Loop_LoadOp : Loop_Op<"load"> {
  let summary = "Loads `count` elements into the first lanes of a vector";
  let description = [{
    Integers narrower than a lane are extended. Nothing past the last element is touched, and the
    other lanes are zero. With `engine`, the vector is also the next one of that open stream.
  }];
  let arguments = (ins Arg<MemRefRankOf<[AnyType], [1]>, "", [MemRead]>:$buffer, Index:$offset,
    Index:$count, DefaultValuedOptionalAttr<SI64Attr, "1">:$stride, UnitAttr:$is_unsigned,
    OptionalAttr<I64Attr>:$engine);
  let results = (outs VectorOfRankAndType<[1], [F32, I32, I16, I8]>:$result);
  let assemblyFormat = [{
    $buffer `[` $offset `]` `count` $count attr-dict `:` type($buffer) `to` type($result)
  }];
}

def Loop_StoreOp : Loop_Op<"store"> {
  let summary = "Stores the first `count` lanes of a vector, truncating integers";
  let arguments = (ins VectorOfRankAndType<[1], [F32, I32, I16, I8]>:$value,
    Arg<MemRefRankOf<[AnyType], [1]>, "", [MemWrite]>:$buffer, Index:$offset, Index:$count,
    DefaultValuedOptionalAttr<SI64Attr, "1">:$stride);
  let assemblyFormat = [{
    $value `,` $buffer `[` $offset `]` `count` $count attr-dict `:` type($value) `to` type($buffer)
  }];
}

def Loop_StreamEngines : Resource<"::ferrule::loop::StreamEngines">;

def Loop_StreamOpenOp : Loop_Op<"stream_open", [MemoryEffects<[MemWrite<Loop_StreamEngines>]>]> {
  let summary = "Has a streaming engine fetch `count` elements, for the loads that name it";
  let description = [{ The elements must not change until `loop.stream_close`. }];
  let arguments = (ins I64Attr:$engine, Arg<MemRefRankOf<[AnyType], [1]>, "", [MemRead]>:$buffer,
    Index:$offset,
    I64Attr:$count, TypeAttrOf<AnyVectorOfNonZeroRank>:$vector, UnitAttr:$is_unsigned);
  let assemblyFormat = [{
    $engine `on` $buffer `[` $offset `]` `count` $count `as` $vector attr-dict `:` type($buffer)
  }];
}

def Loop_StreamCloseOp : Loop_Op<"stream_close", [MemoryEffects<[MemWrite<Loop_StreamEngines>]>]> {
  let summary = "Frees a streaming engine";
  let arguments = (ins I64Attr:$engine);
  let assemblyFormat = "$engine attr-dict";
}

def Loop_FastMemoryOp : Loop_Op<"fast_memory", [Pure]> {
  let summary = "The part of the target's fast memory that the model uses, from its start";
  let results = (outs MemRefRankOf<[I8], [1]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Loop_DmaStartOp : Loop_Op<"dma_start"> {
  let summary = "Starts to copy one contiguous run to another";
  let description = [{
    One transfer is in flight at a time. Until `loop.dma_wait` the target holds nothing of use, and
    the source must not change.
  }];
  let arguments = (ins Arg<MemRefRankOf<[AnyType], [1]>, "", [MemRead]>:$source,
    Arg<MemRefRankOf<[AnyType], [1]>, "", [MemWrite]>:$target);
  let assemblyFormat = "$source `to` $target attr-dict `:` type($source) `to` type($target)";
}

def Loop_DmaWaitOp : Loop_Op<"dma_wait"> {
  let summary = "Waits for the transfer in flight";
  let assemblyFormat = "attr-dict";
}

def Loop_LibraryCallOp : Loop_Op<"library_call", [RecursiveMemoryEffects, NoTerminator, SingleBlock,
                                                  NoRegionArguments]> {
  let summary = "Calls a function of the platform's library, which does what the region does";
  let description = [{
    A buffer is passed as the address of its first element. The region is not printed: it gives the
    call its meaning, its effects and its reference lowering. With `untyped_pointers` the function
    declares every buffer as `void *`, even one that it only reads.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyTypeOf<[AnyMemRef, Index]>>:$arguments,
    UnitAttr:$untyped_pointers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $callee `(` $arguments `)` attr-dict `:` `(` type($arguments) `)` `computes` $region
  }];
}

def Loop_RewindOp : Loop_Op<"rewind", [Pure, ViewLikeOpInterface]> {
  let summary = "The address `count * stride` elements ahead of a view's first element";
  let description = [{ For a library call that takes a whole array, and finds a part of it itself. }];
  let arguments = (ins AnyMemRef:$view, Index:$count, I64Attr:$stride);
  let results = (outs MemRefRankOf<[AnyType], [1]>:$result);
  let assemblyFormat = "$view `by` $count `times` $stride attr-dict `:` type($view) `to` type($result)";
  let extraClassDeclaration = [{
    ::mlir::Value getViewSource() { return getView(); }
  }];
}

def Loop_IsBalancedOp : Loop_Op<"is_balanced"> {
  let summary = "Whether no part of a Winograd tile's input is far larger than another";
  let description = [{
    `square` is `[points, points, channels]`, with adjacent channels. The *energy* of a pixel is the
    sum of `gains[n] * square[i, j, n]^2` over the channels. The result is true if the energy of all
    the pixels together is finite, and at most `ratio` times that of each of the middle four. Every
    3x3 window of the square holds one of those four.
  }];
  let arguments = (ins Arg<MemRefRankOf<[F32], [3]>, "", [MemRead]>:$square,
    Arg<MemRefRankOf<[F32], [1]>, "", [MemRead]>:$gains, F32Attr:$ratio);
  let results = (outs I1:$result);
  let assemblyFormat = [{
    $square `gains` $gains `ratio` $ratio attr-dict `:` type($square) `,` type($gains)
  }];
  let hasVerifier = 1;
}

class Loop_NarrowFloatOp<string mnemonic, list<Type> from, list<Type> to>
    : Loop_Op<mnemonic, [Pure, Elementwise]> {
  let arguments = (ins AnyTypeOf<from # [VectorOfRankAndType<[1], [F32, I32]>]>:$input,
    TypeAttrOf<AnyFloat>:$format);
  let results = (outs AnyTypeOf<to # [VectorOfRankAndType<[1], [F32, I32]>]>:$result);
  let assemblyFormat = "$input `as` $format attr-dict `:` type($input) `to` type($result)";
}

def Loop_DecodeFloatOp : Loop_NarrowFloatOp<"decode_float", [I8, I16], [F32]> {
  let summary = "The value of the narrow float whose bits are the low bits of an integer";
}

def Loop_EncodeFloatOp : Loop_NarrowFloatOp<"encode_float", [F32, F64], [I8, I16]> {
  let summary = "The bits of the nearest narrow float, ties to even";
}

def Loop_AssertOp : Loop_Op<"assert"> {
  let summary = "Ends the run with an error unless the condition holds";
  let description = [{
    A caller of the packed function gets an error of this `kind`, such as `ValueError`, whose
    message ends with the number `got`. Any other caller gets a status.
  }];
  let arguments = (ins I1:$condition, StrAttr:$kind, StrAttr:$message,
    Optional<AnySignlessIntegerOrIndex>:$got);
  let assemblyFormat = "$condition `,` $kind `,` $message (`got` $got^ `:` type($got))? attr-dict";
}

def Loop_Handle : TypeDef<Loop_Dialect, "Handle"> {
  let mnemonic = "handle";
  let summary = "the address of a structure of the packed calling convention";
}

def Loop_AbiField : I32EnumAttr<"AbiField", "a field of a packed value or of a tensor", [
    I32EnumAttrCase<"TypeIndex", 0, "type_index">, I32EnumAttrCase<"Padding", 1, "padding">,
    I32EnumAttrCase<"Integer", 2, "integer">, I32EnumAttrCase<"Real", 3, "real">,
    I32EnumAttrCase<"Tensor", 4, "tensor">, I32EnumAttrCase<"IsTensor", 5, "is_tensor">,
    I32EnumAttrCase<"Rank", 6, "rank">, I32EnumAttrCase<"DType", 7, "dtype">,
    I32EnumAttrCase<"Device", 8, "device">, I32EnumAttrCase<"Extent", 9, "extent">,
    I32EnumAttrCase<"IsDense", 10, "is_dense">, I32EnumAttrCase<"HasData", 11, "has_data">]> {
  let cppNamespace = "::ferrule::loop";
}

def Loop_AbiAllocaOp : Loop_Op<"abi_alloca"> {
  let summary = "Room on the stack for `count` packed values";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count);
  let results = (outs Res<Loop_Handle, "", [MemAlloc]>:$result);
  let assemblyFormat = "$count attr-dict";
}

def Loop_AbiGetOp : Loop_Op<"abi_get", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a field of packed value number `index`, or of a tensor";
  let description = [{
    The fields up to `is_tensor` are those of a packed value, and the others a tensor's. For `extent`,
    `index` is the axis. `has_data` is whether the tensor is empty or its address is aligned to an
    element and not null.
  }];
  let arguments = (ins Loop_AbiField:$field, Loop_Handle:$handle, I64Attr:$index);
  let results = (outs AnyTypeOf<[AnySignlessIntegerOrIndex, F64, Loop_Handle]>:$result);
  let assemblyFormat = "$field $handle `[` $index `]` attr-dict `:` qualified(type($result))";
}

def Loop_AbiSetOp : Loop_Op<"abi_set", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a field of packed value number `index`";
  let arguments = (ins Loop_AbiField:$field, Loop_Handle:$handle, I64Attr:$index,
    AnyTypeOf<[AnySignlessIntegerOrIndex, F64, Loop_Handle]>:$value);
  let assemblyFormat = "$field $handle `[` $index `]` `=` $value attr-dict `:` qualified(type($value))";
}

def Loop_AbiBufferOp : Loop_Op<"abi_buffer", [MemoryEffects<[MemRead]>]> {
  let summary = "Declares the data of a dense tensor that was passed to the packed function";
  let arguments = (ins Loop_Handle:$tensor, Variadic<Index>:$sizes);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "$tensor (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
}

def Loop_AbiTensorOp : Loop_Op<"abi_tensor", [Pure, SameVariadicOperandSize]> {
  let summary = "A DLPack tensor on the stack, whose first element is that of `data`";
  let arguments = (ins AnyMemRef:$data, Variadic<Index>:$sizes, Variadic<Index>:$strides,
    I32Attr:$dtype);
  let results = (outs Loop_Handle:$result);
  let assemblyFormat = [{
    $data `sizes` `(` $sizes `)` `strides` `(` $strides `)` `dtype` $dtype attr-dict `:` type($data)
  }];
}

class Loop_PackedCallOp<string mnemonic> : Loop_Op<mnemonic, [
    AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  string operandsFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)? (`outs` `(` $outputs^ `:` type($outputs) `)`)? attr-dict
  }];
}

def Loop_CallPackedOp : Loop_PackedCallOp<"call_packed"> {
  let summary = "Calls the function that is registered with TVM FFI under a name";
  let description = [{
    Its arguments are the inputs and then the outputs; a buffer arrives as a tensor that is valid
    during the call. If the function fails, so does the run.
  }];
  let arguments = (ins StrAttr:$callee,
    Variadic<AnyTypeOf<[AnySignlessIntegerOrIndex, F32, F64, AnyStridedMemRef]>>:$inputs,
    Variadic<AnyStridedMemRef>:$outputs);
  let results = (outs Optional<AnyTypeOf<[I64, F64]>>:$result);
  let assemblyFormat = "$callee" # operandsFormat # "(`->` type($result)^)?";
}

def Loop_CallPackedLoweredOp : Loop_PackedCallOp<"call_packed_lowered"> {
  let summary = "Calls a registered function on `count` packed values, and stores its result next";
  let description = [{ The operands name the buffers that the callee reaches through those values. }];
  let arguments = (ins StrAttr:$callee, Loop_Handle:$values, I64Attr:$count,
    Variadic<AnyMemRef>:$inputs, Variadic<AnyMemRef>:$outputs);
  let assemblyFormat = "$callee `(` $values `,` $count `)`" # operandsFormat;
}

#endif
