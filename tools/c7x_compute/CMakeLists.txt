# device/CMakeLists.txt adds this folder.
add_executable(c7x_compute c7x_compute.cpp doctor.cpp raw_tensors.cpp running.cpp)
target_include_directories(c7x_compute PRIVATE ${include})
target_link_libraries(c7x_compute PRIVATE c7x_client)
# Optimising the JSON library takes longer than all the rest, and gains nothing here.
set_source_files_properties(running.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS c7x_compute COMPONENT device)
