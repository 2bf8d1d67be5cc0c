ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Loop)

ferrule_stage(FerruleLoop FerruleDialect FerruleTarget)
