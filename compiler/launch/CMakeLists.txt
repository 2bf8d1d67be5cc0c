ferrule_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Launch)

ferrule_stage(FerruleLaunch FerruleLoop)
