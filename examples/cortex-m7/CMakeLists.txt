cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(digits_firmware C)

set(MODEL_DIR "" CACHE PATH "What `ferrule compile --name digits --embed-weights` wrote")
if(NOT EXISTS "${MODEL_DIR}/lib0.h")
  message(FATAL_ERROR "Set MODEL_DIR to the compiled demo model; docs/embedded.md has the commands.")
endif()
add_subdirectory(${MODEL_DIR} model)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/mps2-an500.ld)
add_executable(firmware board.c main.c)
set_target_properties(firmware PROPERTIES SUFFIX .elf LINK_DEPENDS ${script} C_STANDARD 11)
target_compile_options(firmware PRIVATE -Wall -Wextra)
target_link_libraries(firmware PRIVATE digits m)
# No system calls are linked, so the link fails if anything asks for a heap or a file.
target_link_options(firmware PRIVATE
  -nostartfiles --specs=nano.specs -T${script} LINKER:--gc-sections,--print-memory-usage)
