# The CMakeLists.txt of a project that uses libtorch, written as PyTorch's manual has it.
cmake_minimum_required(VERSION 3.16)
project(gradient CXX)

find_package(Torch REQUIRED)
add_executable(gradient gradient.cpp)
target_link_libraries(gradient "${TORCH_LIBRARIES}")
