target_compile_definitions(FerruleEmit PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")
find_package(nlohmann_json 3.10 REQUIRED GLOBAL)
target_link_libraries(FerruleEmit PUBLIC nlohmann_json::nlohmann_json)

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h
  ${PROJECT_SOURCE_DIR}/kernels/*.h ${PROJECT_SOURCE_DIR}/compiler/*.in)
add_custom_command(OUTPUT EmbeddedFiles.inc
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=EmbeddedFiles.inc "-DFILES=${embedded}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedFiles.cmake
  DEPENDS ${embedded} EmbedFiles.cmake
  VERBATIM)
add_custom_target(generate_embedded_files DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/EmbeddedFiles.inc)
add_dependencies(FerruleGeneratedHeaders generate_embedded_files)
