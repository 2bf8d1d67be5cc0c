ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Simplify)

ferrule_stage(FerruleSimplify FerruleLoop)
