# Defines the program ferrule::compile, and:
#
#   ferrule_add_model(<name> <model file> [TARGET <target>] [OPTIONS <option>...])
#
# That adds the static library <name>, whose C comes from running ferrule-compile during the build.
# Code that links it includes "<name>/lib0.h". The output folder is in the library's property
# FERRULE_FOLDER. docs/embedded.md has more.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(FerruleCompiler_FOUND FALSE)
  set(FerruleCompiler_NOT_FOUND_MESSAGE "ferrule_add_model needs CMake 3.20 or later.")
  return()
endif()
cmake_policy(VERSION 3.20)

if(NOT TARGET ferrule::compile)
  cmake_path(SET _ferrule_compile NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../../../bin/ferrule-compile")
  if(NOT EXISTS "${_ferrule_compile}")
    set(FerruleCompiler_FOUND FALSE)
    set(FerruleCompiler_NOT_FOUND_MESSAGE "${_ferrule_compile} is missing.")
    return()
  endif()
  # Global, as the function is.
  add_executable(ferrule::compile IMPORTED GLOBAL)
  set_target_properties(ferrule::compile PROPERTIES IMPORTED_LOCATION "${_ferrule_compile}")
  unset(_ferrule_compile)
endif()

function(ferrule_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET" OPTIONS)
  set(model ${arg_MODEL} ${arg_UNPARSED_ARGUMENTS})
  list(LENGTH model count)
  if(NOT count EQUAL 1 OR "TARGET" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "ferrule_add_model(${name}): expected "
      "ferrule_add_model(<name> <model file> [TARGET \"<target>\"] [OPTIONS <option>...])")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "ferrule_add_model(${name}): the model becomes C, so add C to the "
      "languages of project().")
  endif()
  cmake_path(ABSOLUTE_PATH model NORMALIZE)

  # The compiler's own default is the processor that it runs on.
  if(NOT arg_TARGET AND CMAKE_CROSSCOMPILING)
    set(arg_TARGET "c_static -mcpu=generic")
  endif()
  string(MAKE_C_IDENTIFIER "${name}" prefix)
  string(REGEX REPLACE "^_" "model_" prefix "${prefix}") # A prefix starts with a letter.
  set(options --name "${prefix}")
  if(arg_TARGET)
    list(APPEND options --target "${arg_TARGET}")
  endif()

  set(work "${CMAKE_CURRENT_BINARY_DIR}/ferrule-models/${name}")
  set(folder "${work}/include/${name}")
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/DescribeModel.cmake")
  get_target_property(compiler ferrule::compile IMPORTED_LOCATION)
  # manifest.json is not listed: cleaning would remove it, and with it the proof that the files
  # which remain are Ferrule's to replace.
  add_custom_command(
    OUTPUT "${folder}/lib0.c" "${folder}/lib0.h" "${folder}/weights.bin" "${work}/weights.c"
           "${work}/compile.rsp" "${work}/link.rsp"
    COMMAND "${compiler}" "${model}" ${options} ${arg_OPTIONS}
            --output "${folder}" --depfile "${work}/model.d"
    COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${folder}" "-DWORK=${work}" -P "${script}"
    # CMake's Makefiles add each depfile to those before it, in this cache. A data file that the
    # model has stopped using would then, once deleted, make every build compile the model.
    COMMAND "${CMAKE_COMMAND}" -E rm -f
            "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/compiler_depend.internal"
    DEPENDS "${model}" "${compiler}" "${script}"
    DEPFILE "${work}/model.d"
    COMMENT "Compiling the model ${name}"
    VERBATIM)

  add_library(${name} STATIC "${folder}/lib0.c" "${work}/weights.c")
  set_target_properties(${name} PROPERTIES FERRULE_FOLDER "${folder}")
  target_compile_features(${name} PUBLIC c_std_99)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${work}/include>"
    "$<BUILD_INTERFACE:${folder}>")
  if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${name} PRIVATE "@${work}/compile.rsp")
    target_link_options(${name} INTERFACE "$<BUILD_INTERFACE:@${work}/link.rsp>")
  endif()
  if(NOT WIN32)
    # As a flag, since a plain `m` would mean any target of that name.
    target_link_libraries(${name} PUBLIC -lm)
  endif()
endfunction()
