# Finds MLIR 22 and makes its archives link without the shared LLVM library, so that what we build
# runs on a machine that has no LLVM.

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Ferrule needs MLIR 22. Install libmlir-22-dev, llvm-22-dev and "
                      "mlir-22-tools, or set MLIR_DIR to the folder that holds MLIRConfig.cmake.")
endif()
# MLIR identifies traits by compiler-specific type names, and its packages are built with clang.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "Ferrule must be built with clang: set CC=clang-22 and CXX=clang++-22.")
endif()

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(TRANSFORM dependencies REPLACE "^LLVM$" "LLVMSupport;LLVMRemarks")
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()

find_package(Threads REQUIRED)
set(support_dependencies LLVMDemangle Threads::Threads ${CMAKE_DL_LIBS})
if(LLVM_ENABLE_ZLIB)
  find_library(FERRULE_ZLIB NAMES libz.a z REQUIRED)
  list(APPEND support_dependencies ${FERRULE_ZLIB})
endif()
if(LLVM_ENABLE_ZSTD)
  find_library(FERRULE_ZSTD NAMES libzstd.a zstd REQUIRED)
  list(APPEND support_dependencies ${FERRULE_ZSTD})
endif()
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${support_dependencies}")
