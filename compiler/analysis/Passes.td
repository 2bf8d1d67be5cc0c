include "ir/Pass.td"

def VerifySourcesPass : LoopPass<"verify-sources"> {
  let summary = "Fail if an operation has no source";
}
