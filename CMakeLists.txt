cmake_minimum_required(VERSION 3.18)
project(lagoon VERSION 0.1.0 LANGUAGES C)

option(LAGOON_WERROR "Treat warnings as errors" OFF)
option(LAGOON_TESTS "Build the tests" OFF)
option(LAGOON_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(include src)
add_compile_definitions(_GNU_SOURCE LAGOON_VERSION="${PROJECT_VERSION}")
# Without contraction, a fused multiply-add happens only where the source has one, so results do not depend on
# the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wvla
                    -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers)
if(LAGOON_WERROR)
    add_compile_options(-Werror)
endif()
if(LAGOON_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
    add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CORE REQUIRED IMPORTED_TARGET json-c>=0.15 libpcre2-8 hwloc>=2.1 libxxhash>=0.8)
pkg_check_modules(PROGRAM REQUIRED IMPORTED_TARGET libevent>=2.1 libevent_pthreads libedit libcurl libcrypto)

file(GLOB core_sources CONFIGURE_DEPENDS src/base/*.c src/gguf/*.c src/text/*.c src/model/*.c src/kernels/*.c
     src/kernels/portable/*.c src/plan/*.c src/device/*.c src/device/cpu/*.c src/cache/*.c src/engine/*.c src/engine/speculation/*.c src/convert/*.c
     src/chat/*.c src/chat/constraint/*.c)
add_library(lagoon_core STATIC ${core_sources})
target_link_libraries(lagoon_core PUBLIC PkgConfig::CORE Threads::Threads m ${CMAKE_DL_LIBS})

set(LAGOON_GGML "" CACHE STRING "The prefix where ggml is installed; empty for the system's, or none")
include(cmake/ggml.cmake)

# Only these files may use wide instructions, so that the one binary starts on any CPU.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    set(X86 ON)
    set(avx2_flags -mavx2 -mfma -mf16c)
    set(avx2_vnni_flags ${avx2_flags} -mavxvnni)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    set(avx512_vnni_flags ${avx512_flags} -mavx512vnni)
    set(avx512_bf16_flags ${avx512_flags} -mavx512bf16)
    target_sources(lagoon_core PRIVATE src/kernels/x86/features.c)
    foreach(level avx2 avx2_vnni avx512 avx512_vnni avx512_bf16)
        target_sources(lagoon_core PRIVATE src/kernels/x86/${level}.c)
        set_source_files_properties(src/kernels/x86/${level}.c PROPERTIES COMPILE_OPTIONS "${${level}_flags}")
    endforeach()
endif()

add_library(lagoon_library SHARED src/api/lagoon.c)
target_link_libraries(lagoon_library PRIVATE lagoon_core)
set_target_properties(lagoon_library PROPERTIES OUTPUT_NAME lagoon VERSION ${PROJECT_VERSION} SOVERSION 0
                      PUBLIC_HEADER include/lagoon.h)

file(GLOB program_sources CONFIGURE_DEPENDS src/server/*.c src/hub/*.c src/cli/*.c)
add_library(lagoon_program OBJECT ${program_sources})
target_link_libraries(lagoon_program PUBLIC lagoon_core PkgConfig::PROGRAM)
add_executable(lagoon)
target_link_libraries(lagoon PRIVATE lagoon_program)

include(GNUInstallDirs)
install(TARGETS lagoon lagoon_library)

# The program finds the demo beside itself, or by a relative path, so that an installation can be moved.
file(GLOB demo_models CONFIGURE_DEPENDS models/*.gguf)
foreach(model ${demo_models})
    configure_file(${model} . COPYONLY)
endforeach()
install(FILES ${demo_models} DESTINATION ${CMAKE_INSTALL_DATADIR}/lagoon)
file(RELATIVE_PATH data_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/lagoon)
target_compile_definitions(lagoon_program PRIVATE LAGOON_DATA_FROM_PROGRAM="${data_from_program}")

if(LAGOON_TESTS)
    add_subdirectory(tests)
endif()
