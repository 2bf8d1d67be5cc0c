# Finds MLIR 22 and the clang beside it, so that `pip install` and a plain `cmake` need no options.
# Include it before project(). MLIR_DIR, as a variable or in the environment, overrides the search,
# and CC and CXX may name another clang.

find_path(MLIR_DIR MLIRConfig.cmake
  HINTS ENV MLIR_DIR
  PATHS /usr/lib/llvm-22 /usr/lib64/llvm22 /usr/lib/llvm22 /usr/lib/llvm/22 /usr/local /usr
  PATH_SUFFIXES lib/cmake/mlir lib64/cmake/mlir
  DOC "The folder that holds MLIRConfig.cmake of MLIR 22")

set(ferrule_mlir_version "")
if(EXISTS "${MLIR_DIR}/MLIRConfigVersion.cmake")
  file(STRINGS "${MLIR_DIR}/MLIRConfigVersion.cmake" ferrule_mlir_version
    REGEX "set\\(PACKAGE_VERSION \"22\\.")
endif()

get_filename_component(ferrule_llvm_bin "${MLIR_DIR}/../../../bin" ABSOLUTE)
find_program(FERRULE_CLANG NAMES clang-22 clang HINTS "${ferrule_llvm_bin}")
find_program(FERRULE_CLANGXX NAMES clang++-22 clang++ HINTS "${ferrule_llvm_bin}")

set(ferrule_missing "")
if(NOT ferrule_mlir_version)
  set(ferrule_missing "MLIR 22 (MLIR_DIR is ${MLIR_DIR})")
  unset(MLIR_DIR CACHE)
elseif(NOT FERRULE_CLANGXX AND NOT CMAKE_CXX_COMPILER AND NOT "$ENV{CXX}" MATCHES clang)
  set(ferrule_missing "clang")
endif()
if(ferrule_missing)
  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/debian-packages.txt" ferrule_packages REGEX "^[^#]")
  list(JOIN ferrule_packages " " ferrule_packages)
  message(FATAL_ERROR
    "Building Ferrule needs ${ferrule_missing}, which was not found.\n"
    "On Debian:\n"
    "  sudo apt-get install ${ferrule_packages}\n"
    "On Ubuntu, add LLVM's own repository first:\n"
    "  wget https://apt.llvm.org/llvm.sh && sudo bash llvm.sh 22\n"
    "Elsewhere, install or build LLVM 22 with clang, lld and MLIR, then:\n"
    "  export MLIR_DIR=<prefix>/lib/cmake/mlir\n")
endif()

# MLIR names its traits after the compiler's spelling of their types, so code that links with it
# must come from the same family of compiler. Distributions build it with clang. Any other compiler
# in CC and CXX is passed over, because under pip they default to the one that built Python.
if(NOT CMAKE_C_COMPILER AND NOT "$ENV{CC}" MATCHES clang)
  set(CMAKE_C_COMPILER "${FERRULE_CLANG}" CACHE FILEPATH "C compiler")
endif()
if(NOT CMAKE_CXX_COMPILER AND NOT "$ENV{CXX}" MATCHES clang)
  set(CMAKE_CXX_COMPILER "${FERRULE_CLANGXX}" CACHE FILEPATH "C++ compiler")
endif()
