# The layers of the compiler, lowest first. A folder may include the headers of those that it uses,
# directly or through others, and of no other: test/compiler/test_layers.py holds it to that.
ferrule_stage(ir)
ferrule_stage(analysis USES ir)
ferrule_stage(evaluate USES analysis)
ferrule_stage(target USES ir)

ferrule_stage(import/build USES evaluate)
ferrule_stage(import/onnx USES import/build)
ferrule_stage(import/integer USES import/build)
ferrule_stage(import/tflite USES import/integer)

ferrule_stage(graph/support USES evaluate)
ferrule_stage(graph/fold USES graph/support)
ferrule_stage(graph/quantize USES graph/support import/integer)
ferrule_stage(graph/products USES graph/quantize)
ferrule_stage(graph/layout USES graph/support)
ferrule_stage(graph/fuse USES graph/support)

ferrule_stage(loop/support USES analysis target)
ferrule_stage(loop/bufferize USES loop/support)
ferrule_stage(loop/tile USES loop/support)
ferrule_stage(loop/dma USES loop/support)
ferrule_stage(loop/storage USES loop/support)
ferrule_stage(loop/threads USES loop/support)
ferrule_stage(loop/legalize USES loop/support)
ferrule_stage(loop/simplify USES loop/support)
ferrule_stage(loop/abi USES loop/support)

ferrule_stage(emit USES analysis target)
ferrule_stage(target/c7x USES graph/quantize loop/dma emit)

ferrule_stage(driver USES import/onnx import/tflite graph/fold graph/products graph/layout
  graph/fuse loop/bufferize loop/tile loop/storage loop/threads loop/legalize loop/simplify
  loop/abi target/c7x)
ferrule_stage(editing USES driver)

target_link_libraries(FerruleTarget PUBLIC LLVMTargetParser PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(FerruleIr PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(FerruleTarget PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(FerruleDriver PUBLIC MLIRParser MLIRProvenance)
target_link_libraries(FerruleEditing PUBLIC MLIRAsmParser MLIRBytecodeWriter)
