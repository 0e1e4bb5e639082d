# What a wheel is built in: the libraries of ../../environment.yml without libtorch, and the C library of manylinux_2_28.
name: milrun-wheel
channels:
  - conda-forge
dependencies:
  - python=3.12
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - ccache
  - libhwy=1.4.0
  - eigen=5
  - xtensor=0.27
  # Pinned, as libhwy is, since another build may need more than ../native/exports.map lists.
  - libprotobuf=6.31.1
  - flatbuffers
  - cli11
  - nlohmann_json
  - libzip
  - zlib
  - libexif
  - libpng
  - libjpeg-turbo
  - nanobind=2
  - scikit-build-core=1
  - auditwheel
  - patchelf
  - pip
  - pip:
      - abi3audit
      - lief>=0.17
