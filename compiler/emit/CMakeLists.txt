ferrule_stage(FerruleEmit FerruleDialect FerruleTarget)
target_include_directories(FerruleEmit PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
set_property(SOURCE Manifest.cpp TemplateValues.cpp
  APPEND PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.h templates/*.in)
add_custom_command(OUTPUT EmbeddedFiles.inc
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=EmbeddedFiles.inc "-DFILES=${embedded}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedFiles.cmake
  DEPENDS ${embedded} EmbedFiles.cmake
  VERBATIM)
target_sources(FerruleEmit PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/EmbeddedFiles.inc)
