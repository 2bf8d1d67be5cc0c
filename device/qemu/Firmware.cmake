# Builds the bare-metal image with clang and lld, which target AArch64 on any host. Without them, or
# without stb_sprintf.h, everything else still builds.
get_filename_component(compiler_folder ${CMAKE_CXX_COMPILER} DIRECTORY)
find_program(FERRULE_CLANGXX NAMES clang++-22 clang++ HINTS ${compiler_folder})
find_program(FERRULE_LLD NAMES ld.lld-22 ld.lld HINTS ${compiler_folder})
find_file(FERRULE_STB_SPRINTF stb_sprintf.h PATHS /usr/include PATH_SUFFIXES stb
  NO_CMAKE_FIND_ROOT_PATH)
if(NOT FERRULE_CLANGXX OR NOT FERRULE_LLD OR NOT FERRULE_STB_SPRINTF)
  message(WARNING "The QEMU firmware is left out: it needs clang, lld and stb_sprintf.h "
    "(Debian and Ubuntu: apt-get install clang lld libstb-dev).")
  return()
endif()
configure_file(${FERRULE_STB_SPRINTF} ${imported}/stb/stb_sprintf.h COPYONLY)

set(firmware_flags
  --target=aarch64-none-elf -mcpu=cortex-a53 -O2 -ffreestanding -nostdlibinc -fno-exceptions
  -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-strict-aliasing -Wall -Wextra
  -Werror=global-constructors -I${device} -I${device}/qemu/libc -I${include}
  -isystem ${imported}/stb)
set(firmware_objects "")
foreach(source ${device}/qemu/boot.S ${device}/qemu/firmware.cpp ${device}/qemu/libc/libc.cpp
        ${core_sources})
  get_filename_component(name ${source} NAME_WE)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/firmware_${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
    COMMAND ${FERRULE_CLANGXX} ${firmware_flags} $<$<NOT:$<STREQUAL:${name},boot>>:-std=gnu++14>
      -MD -MF ${object}.d -c ${source} -o ${object}
    COMMAND_EXPAND_LISTS)
  list(APPEND firmware_objects ${object})
endforeach()

set(firmware ${CMAKE_BINARY_DIR}/share/ferrule/firmware.bin)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/share/ferrule)
add_custom_command(OUTPUT ${firmware} DEPENDS ${firmware_objects} qemu/firmware.ld VERBATIM
  COMMAND ${FERRULE_LLD} -T ${device}/qemu/firmware.ld -Map firmware.map ${firmware_objects}
    -o ${firmware})
add_custom_target(ferrule-firmware ALL DEPENDS ${firmware})
add_dependencies(ferrule-service ferrule-firmware)
install(FILES ${firmware} DESTINATION share/ferrule COMPONENT device)
