# Run the IR tests with `lit build/test`.
find_package(Python REQUIRED COMPONENTS Interpreter)
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/lit.site.cfg.py CONTENT [[
config.tool_folders = [r"@PROJECT_BINARY_DIR@/bin", r"@LLVM_TOOLS_BINARY_DIR@"]
config.python = r"@Python_EXECUTABLE@"
config.preload = r"@FERRULE_PRELOAD@"
config.test_exec_root = r"@CMAKE_CURRENT_BINARY_DIR@"
lit_config.load_config(config, r"@CMAKE_CURRENT_SOURCE_DIR@/lit.cfg.py")
]] @ONLY)

if(NOT SKBUILD)
  add_subdirectory(python/explain/faults)
endif()

option(FERRULE_FUZZ "Add the libFuzzer programs of test/fuzz" OFF)
if(FERRULE_FUZZ)
  add_subdirectory(fuzz)
endif()
