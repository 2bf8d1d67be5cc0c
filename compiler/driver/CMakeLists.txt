ferrule_stage(FerruleDriver FerruleEmit FerruleGraph FerruleLoop MLIRParser
  $<TARGET_NAME_IF_EXISTS:FerruleImport>)
