cmake_minimum_required(VERSION 3.25)
project(milrun VERSION 0.2.0 LANGUAGES C CXX)

option(MILRUN_TORCH "Build the module that runs TorchScript and the ATen oracle" ON)
option(MILRUN_PYTHON "Build the Python package" ON)
option(MILRUN_TESTS "Build milrun_tests and milrun_bench" ON)
option(MILRUN_UNITY "Compile the sources of a folder as one" ON)
option(MILRUN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(MILRUN_PROTOC protobuf::protoc CACHE STRING "The compiler of protobuf, which a cross build must name")

include(cmake/compiler.cmake)
include(cmake/unity.cmake)

find_package(CLI11 CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PNG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(xtensor CONFIG REQUIRED)
find_library(exif_library exif REQUIRED)
# Reading a FlatBuffer takes only headers, so a cross build can use its host's.
find_program(flatc flatc REQUIRED)
find_path(flatbuffers_headers flatbuffers/flatbuffers.h REQUIRED)

# The library: everything but libtorch and the command line.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS api/*.cpp base/*.cpp kernels/*.cpp runtime/*.cpp golden/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/golden/[a-z]*/torch/")
# A wheel holds one binary, so there the library becomes part of the extension.
if(SKBUILD)
  add_library(milrun STATIC)
else()
  add_library(milrun SHARED)
endif()
target_sources(milrun PRIVATE ${library_sources} runtime/io/coreml.proto)
protobuf_generate(TARGET milrun PROTOC_EXE ${MILRUN_PROTOC})
add_custom_command(
  OUTPUT runtime/io/pte_generated.h
  COMMAND ${flatc} --cpp -o runtime/io ${PROJECT_SOURCE_DIR}/runtime/io/pte.fbs
  DEPENDS runtime/io/pte.fbs)
target_sources(milrun PRIVATE ${PROJECT_BINARY_DIR}/runtime/io/pte_generated.h)
# Highway includes a tuned kernel's file again for each SIMD target, so those are compiled alone.
list(FILTER library_sources EXCLUDE REGEX "/kernels/tuned/[^/]*$")
compile_by_folder(milrun ${library_sources})
include(cmake/pages.cmake)
target_include_directories(milrun PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_include_directories(milrun SYSTEM PRIVATE ${PROJECT_BINARY_DIR} ${flatbuffers_headers})
target_link_libraries(milrun PRIVATE Eigen3::Eigen hwy::hwy libzip::zip nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX
                                     libjpeg-turbo::jpeg PNG::PNG protobuf::libprotobuf-lite xtensor
                                     ${exif_library} ${CMAKE_DL_LIBS})
# Results must not depend on the number of threads.
target_compile_definitions(milrun PRIVATE EIGEN_DONT_PARALLELIZE)
if(MILRUN_SANITIZE)
  target_sources(milrun INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cmake/sanitizer_options.cpp>)
endif()

# The command line, which the program and the Python package share.
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main.cpp$")
add_library(milrun_commands OBJECT ${cli_sources})
compile_by_folder(milrun_commands ${cli_sources})
target_compile_definitions(milrun_commands PRIVATE CLI11_COMPILE PUBLIC MILRUN_VERSION="${PROJECT_VERSION}")
# Glue that runs once: compiling it costs more than running it.
target_compile_options(milrun_commands PRIVATE -O0)
target_link_libraries(milrun_commands PUBLIC milrun PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

set_target_properties(milrun milrun_commands PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_executable(milrun_cli cli/main.cpp)
set_target_properties(milrun_cli PROPERTIES OUTPUT_NAME milrun)
target_link_libraries(milrun_cli PRIVATE milrun_commands)

if(MILRUN_TORCH)
  include(cmake/libtorch.cmake)
  # Loaded on demand, so that commands which need no libtorch do not pay for its start-up.
  file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS golden/sources/torch/*.cpp golden/selfcheck/torch/*.cpp)
  add_library(milrun_torch MODULE ${torch_sources})
  target_compile_options(milrun_torch PRIVATE -O0)
  compile_by_folder(milrun_torch ${torch_sources})
  target_link_libraries(milrun_torch PRIVATE milrun libtorch)
endif()

if(MILRUN_PYTHON AND NOT MILRUN_SANITIZE)
  add_subdirectory(python)
endif()

if(NOT SKBUILD AND NOT CMAKE_CROSSCOMPILING)
  include(cmake/install.cmake)
endif()

if(MILRUN_TESTS AND CMAKE_CROSSCOMPILING)
  add_subdirectory(tests/kernels)
elseif(MILRUN_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
