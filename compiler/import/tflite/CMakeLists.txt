find_program(FERRULE_FLATC flatc)
find_path(FERRULE_FLATBUFFERS flatbuffers/flatbuffers.h)
find_path(FERRULE_GEMMLOWP gemmlowp/fixedpoint/fixedpoint.h)
if(NOT FERRULE_FLATC OR NOT FERRULE_FLATBUFFERS OR NOT FERRULE_GEMMLOWP)
  message(FATAL_ERROR "The importer needs FlatBuffers and gemmlowp: "
    "apt install flatbuffers-compiler libflatbuffers-dev libgemmlowp-dev")
endif()

add_custom_command(OUTPUT Format_generated.h
  COMMAND ${FERRULE_FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/Format.fbs
  DEPENDS Format.fbs)
add_custom_target(generate_tflite_format DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/Format_generated.h)
add_dependencies(FerruleGeneratedHeaders generate_tflite_format)
target_include_directories(FerruleImportTflite SYSTEM PRIVATE
  ${FERRULE_FLATBUFFERS} ${FERRULE_GEMMLOWP})
