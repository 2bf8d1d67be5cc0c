ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Legalize)

ferrule_stage(FerruleLegalize FerruleSimplify)
