find_package(benchmark CONFIG REQUIRED)

# The tests check every row that is timed.
add_library(milrun_bench_rows OBJECT rows.cpp)
target_link_libraries(milrun_bench_rows PUBLIC milrun)

add_executable(milrun_bench libtorch_work.cpp limits.cpp main.cpp)
target_link_libraries(milrun_bench PRIVATE milrun milrun_bench_rows benchmark::benchmark hwy::hwy libtorch)
