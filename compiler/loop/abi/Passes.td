include "ir/Pass.td"

def AnnotateEntryFuncPass : LoopPass<"annotate-entry-func"> {
  let summary = "Mark the entry function with `ferrule.entry`, if there is no doubt which it is";
  let description = [{
    That is the only function, or the only public one. The mark keeps it the entry function when
    `make-packed-api` adds a second public function.
  }];
}

def MakePackedApiPass : LoopPass<"make-packed-api"> {
  let summary = "Export the entry function to TVM FFI as `__tvm_ffi_main`";
  let follows = ["storage-rewrite", "annotate-entry-func"];
  let description = [{
    The new function takes the inputs and then the outputs as tensors. It binds each symbolic
    dimension to the first extent that is that dimension, checks the number of arguments and each
    one's type, device, shape and layout, declares each buffer with one `loop.abi_buffer`, and calls
    the entry function, which keeps its own convention. A private entry function is not exported.
  }];
}

def LowerTvmBuiltinPass : LoopPass<"lower-tvm-builtin"> {
  let summary = "Give each `loop.call_packed` its arguments and result as packed values on the stack";
  let needs = ["bufferize"];
  let description = [{
    An integer or a float is passed by value, and a buffer as a DLPack tensor with its sizes and
    strides. The type of a result is checked. Compiling such a call takes `-packed-api=1`.
  }];
}
