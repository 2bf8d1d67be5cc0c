ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Abi)

ferrule_stage(FerruleAbi FerruleLoop)
