# The extension module once more, with passes that miscompile on purpose. Only tests load it.
add_library(FerruleFaults OBJECT FaultyPasses.cpp)
target_link_libraries(FerruleFaults PRIVATE FerruleDriver)
ferrule_use_precompiled_header(FerruleFaults)

add_library(faulty_native MODULE $<TARGET_OBJECTS:_native> $<TARGET_OBJECTS:FerruleFaults>)
target_link_libraries(faulty_native PRIVATE $<TARGET_PROPERTY:_native,LINK_LIBRARIES>)
target_link_options(faulty_native PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(faulty_native PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
