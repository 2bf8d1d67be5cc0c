#ifndef FERRULE_SEQUENTIAL
#define FERRULE_SEQUENTIAL

include "ir/NN.td"

def NN_SequentialOp : NN_Op<"sequential", [
    AttrSizedOperandSegments, DestinationStyleOpInterface, NoTerminator, SingleBlock,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "An algorithm whose steps depend on one another, such as a heap or a running sum";
  let description = [{
    The body sees each operand as a buffer, and uses `scf` and `memref` operations on them. It
    reads `ins`, and updates `outs`, which start with the operands' values. Passes on tensors do not
    look inside. `kernel` names the layer in the manifest.
  }];
  let arguments = (ins StrAttr:$kernel, Variadic<NN_Array>:$inputs, Variadic<NN_Array>:$outputs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $kernel (`ins` `(` $inputs^ `:` type($inputs) `)`)? `outs` `(` $outputs `:` type($outputs) `)`
    attr-dict-with-keyword $region (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
  }];
  let hasVerifier = 1;
}

#endif
