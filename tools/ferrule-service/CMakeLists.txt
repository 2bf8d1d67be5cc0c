# device/CMakeLists.txt adds this folder.
add_executable(ferrule-service ferrule-service.cpp ${device}/client/installation.cpp)
target_link_libraries(ferrule-service PRIVATE c7x_platforms ${CMAKE_DL_LIBS})
install(TARGETS ferrule-service COMPONENT device)
