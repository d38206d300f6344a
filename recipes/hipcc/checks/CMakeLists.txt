cmake_minimum_required(VERSION 3.21)
project(squares LANGUAGES CXX HIP)

find_package(hip REQUIRED)
find_package(hipblas REQUIRED)

add_executable(squares squares.hip)
target_link_libraries(squares PRIVATE hip::host roc::hipblas)
