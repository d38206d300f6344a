# Pins for every recipe, read by conda-build, boa and conda-smithy.

# MAGMA sets a policy that CMake 4 no longer has.
cmake:
  - "3"

# Linking the reference build lets users choose OpenBLAS, MKL or BLIS when they install.
libblas:
  - 3.9.* *netlib
liblapack:
  - 3.9.* *netlib

# 0.18.0 can damage large libraries.
patchelf:
  - "0.17"

channel_sources:
  - conda-forge
