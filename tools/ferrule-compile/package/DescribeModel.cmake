# What a model needs of the C compiler is known only once it is compiled, too late for a target's
# properties. This script reads that from the manifest in FOLDER, and puts it in three files in WORK
# that ferrule_add_model has already named to the C compiler.
cmake_minimum_required(VERSION 3.20)

file(READ "${FOLDER}/manifest.json" manifest)
string(JSON files GET "${manifest}" files)
string(JSON flags GET "${manifest}" c_flags)

# Quoted words are the same in JSON and in a response file.
string(REGEX MATCHALL "\"[^\"]*\"" flags "${flags}")
# Firmware has chosen its processor and its ABI. lib0.c checks that they suit it.
if(flags MATCHES "-mthumb|-mabi=ilp32")
  list(FILTER flags EXCLUDE REGEX "^\"-m")
endif()
list(JOIN flags "\n" flags)
file(WRITE "${WORK}/compile.rsp" "${flags}\n")

set(weights "typedef int the_weights_are_not_embedded;\n")
set(link "")
if(files MATCHES "\"lib1\\.c\"")
  set(weights "#include \"${FOLDER}/lib1.c\"\n")
  if(files MATCHES "\"large_weights\\.ld\"")
    set(link "-T \"${FOLDER}/large_weights.ld\"\n")
  endif()
endif()
file(WRITE "${WORK}/weights.c" "${weights}")
file(WRITE "${WORK}/link.rsp" "${link}")
