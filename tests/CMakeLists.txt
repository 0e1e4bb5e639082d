find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/python/[^/]*$")
list(FILTER test_sources EXCLUDE REGEX "/tests/mutation/(main|campaign|mutators).cpp$")
add_executable(milrun_tests ${test_sources})
compile_by_folder(milrun_tests ${test_sources})
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS MILRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests are many and short, so compiling them costs far more than running them.
target_compile_options(milrun_tests PRIVATE -O0)
target_link_libraries(milrun_tests PRIVATE milrun milrun_bench_rows GTest::gmock GTest::gtest_main hwy::hwy
                                           nlohmann_json::nlohmann_json xtensor)
add_dependencies(milrun_tests milrun_torch)

# For the Python tests.
add_library(broken_kernel MODULE python/broken_kernel.cpp)
target_link_libraries(broken_kernel PRIVATE milrun)
add_library(failing_allocation MODULE python/failing_allocation.cpp)
add_library(libtorch_verdict MODULE python/libtorch_verdict.cpp)
target_link_libraries(libtorch_verdict PRIVATE milrun)

# The example of the installed interface, so that it is compiled and linted with the rest.
add_executable(check_case ../examples/cpp/check_case.cpp)
target_include_directories(check_case PRIVATE ../api)
target_link_libraries(check_case PRIVATE milrun)

# The tests mutate files briefly, and milrun_mutate for as long as asked.
add_library(mutation OBJECT mutation/campaign.cpp mutation/mutators.cpp)
target_compile_options(mutation PRIVATE -O1)
target_link_libraries(mutation PUBLIC milrun)
target_link_libraries(milrun_tests PRIVATE mutation)
add_executable(milrun_mutate mutation/main.cpp)
target_link_libraries(milrun_mutate PRIVATE mutation)
