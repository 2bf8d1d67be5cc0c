ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name C7x)

ferrule_stage(FerruleC7x FerruleGraph)
