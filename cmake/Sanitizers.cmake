# AddressSanitizer and UBSan for our own code. MLIR and protobuf are linked as they are.

option(FERRULE_SANITIZE "Instrument the compiler, as `./dev sanitize` does" OFF)

add_library(FerruleSanitizers INTERFACE)
# vptr and function need every library to be instrumented.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
# The build costs more than the run, and is fastest without optimisation.
target_compile_options(FerruleSanitizers INTERFACE ${sanitizers} -O0 -gline-tables-only)
target_link_options(FerruleSanitizers INTERFACE ${sanitizers})

if(FERRULE_SANITIZE)
  # These leave less code to generate. UBSan skips the templates of MLIR and libstdc++; ASan checks
  # them, since our pointers are read there.
  target_compile_options(FerruleSanitizers INTERFACE
    -fsanitize-address-outline-instrumentation -fsanitize-address-use-after-return=never
    -fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer-ignorelist.txt)
  target_link_libraries(FerruleFlags INTERFACE FerruleSanitizers)
  # A program that is not instrumented must preload the runtime to load a module that is. The
  # runtime intercepts exceptions, and looks for libstdc++ only when it starts.
  execute_process(
    COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
    OUTPUT_VARIABLE asan_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(FERRULE_PRELOAD ${asan_runtime}:libstdc++.so.6)
  file(WRITE ${PROJECT_BINARY_DIR}/preload.txt ${FERRULE_PRELOAD})
endif()
