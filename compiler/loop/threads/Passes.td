include "ir/Pass.td"

def ShareReductionsPass : LoopPass<"share-reductions"> {
  let summary = "Share a long reduction to one value among the workers";
  let needs = ["bufferize"];
  let description = [{
    It becomes an `scf.parallel` over 16 slices with an `scf.reduce`. The slices do not depend on the
    number of threads, so neither does the result.
  }];
}

def LowerThreadAllreducePass : LoopPass<"lower-thread-allreduce"> {
  let summary = "Lower a reduction across workers to shared memory and two launches";
  let needs = ["bufferize"];
  let follows = ["share-reductions"];
  let description = [{
    A pool may run the iterations of a parallel loop one after another, so none can wait for the
    rest. The loop is cut in two at each `loop.all_reduce` instead. In the first half each iteration
    stores its value, the host combines them in order, and the second half gets the result, with the
    scalars that it needs from the first. An `scf.reduce` needs only the first half, and a single
    iteration keeps its own value.
  }];
}

def DecorateDeviceScopePass : LoopPass<"decorate-device-scope"> {
  let summary = "Wrap the body of each function in a `loop.device` region";
  let needs = ["lower-thread-allreduce", "storage-rewrite"];
  let description = [{
    A function that returns a value is left as it is. The pipeline wraps the entry function for a DSP,
    which runs the whole model.
  }];
  let options = [Option<"entryOnly", "entry-only", "bool", "false",
                        "Wrap only the entry function, and keep its layers in sight">];
}

def BindTargetPass : LoopPass<"bind-target"> {
  let summary = "Give the module a target, and mark each function as the host's or the device's";
  let description = [{
    A module that has a target keeps it. A function that is launched, or called from a device region,
    is the device's. One that both sides call is shared, unless it leads to a device region: then the
    host gets a copy, which can launch it.
  }];
  let options = [Option<"target", "target", "std::string", "\"c_static\"",
                        "The target, as `ferrule compile` takes it">];
}

def VerifyMemoryPass : LoopPass<"verify-memory"> {
  let summary = "Reject an access by the host to memory that only the device can reach";
  let follows = ["decorate-device-scope", "bind-target"];
  let description = [{
    That is fast memory, and any buffer in the memory space `"device"`. Views and calls are followed,
    and the error gives the access and the buffer's declaration. A module with no target is skipped.
  }];
}

def SplitHostDevicePass : LoopPass<"split-host-device"> {
  let summary = "Move each device region into a kernel, and launch it";
  let needs = ["lower-thread-allreduce", "storage-rewrite"];
  let follows = ["bind-target", "verify-memory"];
  let description = [{
    `scf.parallel`, `loop.ranges` and `loop.device` become functions of a range, which `loop.launch`
    hands to the pool of workers, and equal ones are merged. A region that is reached on the device
    runs in place. On a DSP all do, since its module has no host code.
  }];
}
