ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Graph)

ferrule_stage(FerruleGraph FerruleDialect FerruleTarget)
