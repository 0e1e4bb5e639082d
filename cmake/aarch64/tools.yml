# What runs on the x86-64 machine that builds for aarch64, with the libraries that are only headers.
name: milrun-aarch64-tools
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64=14
  - sysroot_linux-aarch64=2.39
  - qemu-execve-aarch64
  - libprotobuf=6.33.5
  - libhwy=1.4.0
  - eigen=5
  - xtensor=0.27
  - cli11
  - nlohmann_json
  - flatbuffers
