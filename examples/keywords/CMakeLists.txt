cmake_minimum_required(VERSION 3.20)
set(CPU cortex-m4 CACHE STRING "cortex-m4 or cortex-m55")
set(MODEL "" CACHE FILEPATH "An int8 .tflite file")
if(NOT EXISTS "${MODEL}")
  message(FATAL_ERROR "Set MODEL to an int8 .tflite file; docs/embedded.md has the commands.")
endif()

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=${CPU} -mthumb -mfloat-abi=hard -ffunction-sections -fdata-sections")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(keyword_firmware C)

find_package(FerruleCompiler REQUIRED NO_CMAKE_FIND_ROOT_PATH)
ferrule_add_model(keywords ${MODEL}
  TARGET "c_static -mcpu=${CPU} -mfloat-abi=hard" OPTIONS --embed-weights)

# The start-up code and the memory map suit all of QEMU's boards that boot from address 0.
set(board ${CMAKE_CURRENT_SOURCE_DIR}/../cortex-m7)
add_executable(firmware main.c ${board}/board.c)
set_target_properties(firmware PROPERTIES SUFFIX .elf C_STANDARD 11)
target_include_directories(firmware PRIVATE ${board})
target_link_libraries(firmware PRIVATE keywords)
target_link_options(firmware PRIVATE -nostartfiles -T${board}/mps2-an500.ld LINKER:--gc-sections)
