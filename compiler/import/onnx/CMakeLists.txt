# The schema comes from the onnx Python package, which follows each release of the standard.
find_package(Protobuf REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS ${onnx_package}/onnx.proto)
  message(FATAL_ERROR "The importer needs the onnx package: ${Python_EXECUTABLE} -m pip install onnx")
endif()

set(schema ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb)
add_custom_command(OUTPUT ${schema}.cc ${schema}.h
  COMMAND protobuf::protoc --cpp_out=lite:${CMAKE_CURRENT_BINARY_DIR} -I${onnx_package} onnx.proto
  DEPENDS ${onnx_package}/onnx.proto)
add_library(FerruleOnnxSchema STATIC ${schema}.cc)
target_compile_options(FerruleOnnxSchema PRIVATE -O1 -w -ffunction-sections -fvisibility=hidden)
target_link_libraries(FerruleOnnxSchema PUBLIC protobuf::libprotobuf-lite)

target_link_libraries(FerruleImportOnnx PUBLIC FerruleOnnxSchema)
