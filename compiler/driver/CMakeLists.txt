ferrule_stage(FerruleDriver FerruleEmit FerruleGraph FerruleLoop MLIRParser
  FerruleImport)
