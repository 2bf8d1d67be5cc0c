include "ir/Pass.td"

def MoveInputsToArenaPass : LoopPass<"move-inputs-to-arena"> {
  let summary = "Read each input from a buffer of the arena, which later layers may overwrite";
  let needs = ["bufferize"];
  let follows = ["elide-copies"];
  let description = [{
    The caller writes the input there, or else the run copies it there first. Shapes must be static.
  }];
}

def StorageRewritePass : LoopPass<"storage-rewrite"> {
  let summary = "Place every allocation in one arena, sized for the largest dimensions";
  let needs = [
    "lower-thread-allreduce", "bf16-storage-legalize", "fp16-storage-legalize", "fp8-storage-legalize"
  ];
  let follows = ["plan-fast-memory"];
  let description = [{
    The arena becomes the entry function's last argument, and each allocation, even one inside a
    loop, a view of it at a constant offset. The largest buffer is placed first, at the lowest offset
    that is free for its whole life. The result of a layer that works in place may overlap its input.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true",
                        "Let buffers that are never live together share memory">];
}

def VerifyStoragePass : LoopPass<"verify-storage"> {
  let summary = "Check the arena's plan by replaying it";
  let needs = ["storage-rewrite"];
  let description = [{
    Shares no logic with the planner. It evaluates sizes at concrete dimensions where the planner
    bounds them, and tracks who last used each byte where the planner compares lifetimes.
  }];
}

def OutlineScopesPass : LoopPass<"outline-scopes"> {
  let summary = "Turn scopes into functions, and merge equal ones";
  let needs = ["storage-rewrite"];
  let follows = ["verify-storage"];
}
