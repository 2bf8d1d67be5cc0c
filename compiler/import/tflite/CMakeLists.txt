find_program(FERRULE_FLATC flatc)
find_path(FERRULE_FLATBUFFERS flatbuffers/flatbuffers.h)
if(NOT FERRULE_FLATC OR NOT FERRULE_FLATBUFFERS)
  message(FATAL_ERROR
    "The importer needs FlatBuffers: apt install flatbuffers-compiler libflatbuffers-dev")
endif()

add_custom_command(OUTPUT Format_generated.h
  COMMAND ${FERRULE_FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/Format.fbs
  DEPENDS Format.fbs)
add_custom_target(generate_tflite_format DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/Format_generated.h)
add_dependencies(FerruleGeneratedHeaders generate_tflite_format)
target_include_directories(FerruleImportTflite SYSTEM PRIVATE ${FERRULE_FLATBUFFERS})
