# From pytorch-rocm, and removed with it. Without these, micromamba would uninstall pytorch-rocm
# to make way for a package that wants a CPU or CUDA build.
pinned_packages:
  - libtorch=*=rocm*
  - pytorch=*=rocm*
