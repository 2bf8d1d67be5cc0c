include "ir/Pass.td"

def CommonSubexprElimPass : LoopPass<"common-subexpr-elim"> {
  let summary = "Compute equal values once";
  let follows = ["outline-scopes", "stmt-simplify"];
  let description = [{
    Upstream's `cse`, with two additions. The operation that stays takes on the sources of those
    that go. Two buffers at one offset of the arena keep a declaration each.
  }];
}

def ConvertSsaPass : LoopPass<"convert-ssa"> {
  let summary = "Give each assignment to a scalar variable a value of its own";
  let follows = ["outline-scopes"];
  let description = [{
    Values in MLIR are defined once, so a variable is a `memref.alloca` of one element. Each load of
    it becomes the value that was stored last. A variable that is assigned inside a loop or a branch
    stays in memory, and so stays a named variable in the C.
  }];
}

def StmtSimplifyPass : LoopPass<"stmt-simplify"> {
  let summary = "Simplify integer arithmetic and control flow, given the range of each value";
  let follows = ["convert-ssa", "unroll-loop", "renormalize-split-pattern"];
  let description = [{
    Ranges come from loop bounds, the model's symbolic dimensions and the arithmetic itself. A value
    with one possible result becomes a constant, a division, remainder, minimum or maximum that
    cannot matter goes, and a decided branch or a loop of one iteration becomes its body. Float
    arithmetic is left as it is.
  }];
}

def RemoveNoOpPass : LoopPass<"remove-no-op"> {
  let summary = "Remove what has no effect";
  let follows = ["stmt-simplify"];
  let description = [{
    That is unused values, loops and branches that are empty or never run, assertions that are
    always true, buffers that are never read, a store of what was just loaded from the same place,
    and the unused arguments of private functions.
  }];
}

def RenormalizeSplitPatternPass : LoopPass<"renormalize-split-pattern"> {
  let summary = "Rewrite `(x % (a * b)) / a` as `(x / a) % b`";
  let description = [{
    Splitting one counter into several gives both forms. With only one, equal indices look equal. It
    applies to affine maps and to `arith`, where the division and the remainder must round alike.
  }];
}

def HoistIfPass : LoopPass<"hoist-if"> {
  let summary = "Move a branch out of the loops that do not change its condition";
  let follows = ["stmt-simplify"];
  let description = [{
    The loop goes inside the branch. If it has work to do on both sides, each side gets a copy, and
    `max-duplicated-ops` limits what is copied. A condition that reads memory stays.
  }];
  let options = [Option<"maxDuplicatedOps", "max-duplicated-ops", "int64_t", "16",
                        "The most operations that may end up on both sides">];
}

def SkipAssertPass : LoopPass<"skip-assert"> {
  let summary = "Remove every `loop.assert`";
  let follows = ["make-packed-api"];
  let description = [{
    What only the assertions used goes with them. The packed function then trusts its arguments.
  }];
}

def UnrollLoopPass : LoopPass<"unroll-loop"> {
  let summary = "Unroll the loops of constant extent that are marked `loop.unroll`";
  let description = [{
    A marked loop that is not expanded keeps its mark, which becomes a pragma in the C. The pipeline
    expands only loops so short that the copies read as easily as the loop.
  }];
  let options = [
    Option<"explicitUnroll", "explicit-unroll", "bool", "true",
           "Expand marked loops; if false, leave them to the C compiler">,
    Option<"autoMaxStep", "auto-max-step", "int64_t", "0",
           "Also mark each loop that runs at most this many stores and calls in all">,
    Option<"maxExpandedOps", "max-expanded-ops", "int64_t", "4096",
           "The most operations that one loop may expand to">];
}
