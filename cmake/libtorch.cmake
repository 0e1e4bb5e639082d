# Torch's own CMake package probes for CUDA, MKL and protobuf, none of which this project needs from it.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(C10_LIBRARY c10 REQUIRED)
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(libtorch INTERFACE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
if(MILRUN_SANITIZE)
  # This check needs the type information of classes that libtorch does not export.
  target_compile_options(libtorch INTERFACE -fno-sanitize=vptr)
endif()
