# A cross build runs under an emulator, which has time only for the tests of what differs between processors.
find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp ../device/arithmetic_test.cpp
     ../passes/compressed_weights_test.cpp)
add_executable(milrun_tests ${test_sources} ../support/run_op.cpp ../../bench/rows.cpp)
compile_by_folder(milrun_tests ${test_sources})
target_compile_options(milrun_tests PRIVATE -O1)
target_link_libraries(milrun_tests PRIVATE milrun GTest::gmock GTest::gtest_main hwy::hwy)
add_dependencies(milrun_tests milrun_torch)
