# Puts the service and its clients in the Python package, laid out as in any other installation.
install(TARGETS c7x_compute ferrule-service c7x_arm_runtime
  RUNTIME DESTINATION ferrule/bin COMPONENT python
  LIBRARY DESTINATION ferrule/lib COMPONENT python)
install(FILES ${CMAKE_BINARY_DIR}/share/ferrule/firmware.bin
  DESTINATION ferrule/share/ferrule COMPONENT python OPTIONAL)
