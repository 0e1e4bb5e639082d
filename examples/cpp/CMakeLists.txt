cmake_minimum_required(VERSION 3.20)
project(check_case LANGUAGES CXX)

find_package(milrun 0.1 REQUIRED)
add_executable(check_case check_case.cpp)
target_link_libraries(check_case PRIVATE milrun::milrun)
