cmake_minimum_required(VERSION 3.20)
project(FerruleClient LANGUAGES C CXX)

add_subdirectory(../../device device)
include(../InstallDevice.cmake)

set(package ${CMAKE_CURRENT_SOURCE_DIR}/../ferrule)
install(FILES package_init.py DESTINATION ferrule RENAME __init__.py COMPONENT python)
install(FILES ${package}/errors.py ${package}/py.typed ${package}/tools.py
  DESTINATION ferrule COMPONENT python)
install(FILES ${package}/tensors/__init__.py ${package}/tensors/type_table.py
  DESTINATION ferrule/tensors COMPONENT python)
install(FILES ${package}/c7x/__init__.py ${package}/c7x/connection.py ${package}/c7x/machine.py
  ${package}/c7x/views.py DESTINATION ferrule/c7x COMPONENT python)
