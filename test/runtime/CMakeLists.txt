find_package(GTest REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

add_executable(runtime_test memory_pool_test.cpp model_test.cpp)
target_link_libraries(runtime_test PRIVATE ferrule::runtime GTest::gtest_main)
if(FERRULE_RUNTIME_THREADS)
  target_sources(runtime_test PRIVATE thread_pool_test.cpp)
  target_link_libraries(runtime_test PRIVATE ferrule::threads)
  add_executable(fork_join_time fork_join_time.cpp)
  target_link_libraries(fork_join_time PRIVATE ferrule::threads)
endif()
