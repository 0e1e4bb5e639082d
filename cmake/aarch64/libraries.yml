# For aarch64. protobuf must have the version of the compiler in tools.yml.
name: milrun-aarch64-libraries
channels:
  - conda-forge
dependencies:
  - libprotobuf=6.33.5
  - libhwy>=1.3
  - libpng
  - libjpeg-turbo
  - zlib
