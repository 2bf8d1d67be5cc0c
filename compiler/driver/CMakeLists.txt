ferrule_stage(FerruleDriver FerruleC7x FerruleEmit FerruleGraph FerruleLoop MLIRParser
  FerruleImport)
