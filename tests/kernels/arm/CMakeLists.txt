# The kernels and their checks, cross-compiled to run under qemu-aarch64.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_BUILD_TYPE Release)
project(arm_kernels LANGUAGES C)
include(../../../cmake/compiler.cmake)
include(../../../cmake/kernels.cmake)

file(GLOB checks CONFIGURE_DEPENDS ../check_*.c ../coded_twin.c)
add_executable(check_kernels ${checks} ${kernel_sources} ${root}/src/gguf/types.c ${root}/src/base/error.c)
target_link_libraries(check_kernels -static m)
