cmake_minimum_required(VERSION 3.18)
project(lagoon VERSION 0.2.0 LANGUAGES C DESCRIPTION "Inference engine and server for the Laguna coding models")

option(LAGOON_WERROR "Treat warnings as errors" OFF)
option(LAGOON_TESTS "Build the tests" OFF)
option(LAGOON_ASSERTS "Check our own invariants, as the tests do" OFF)
set(LAGOON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
set(LAGOON_NATIVE_BUILD "" CACHE PATH "For packages: a build for this machine, whose CUDA kernels and man page to take")
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/compiler.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CORE REQUIRED IMPORTED_TARGET json-c>=0.15 libpcre2-8 hwloc>=2.1 libxxhash>=0.8)
pkg_check_modules(PROGRAM REQUIRED IMPORTED_TARGET libevent>=2.1 libevent_pthreads libedit libcurl libcrypto
                  zlib libzstd>=1.4)

file(GLOB core_sources CONFIGURE_DEPENDS src/base/*.c src/gguf/*.c src/text/*.c src/model/*.c src/plan/*.c
     src/device/*.c src/device/cpu/*.c src/device/gpu/*.c src/cache/*.c src/engine/*.c
     src/engine/speculation/*.c src/convert/*.c src/chat/*.c src/chat/constraint/*.c src/chat/markup/*.c
     src/chat/schema/*.c src/chat/readers/*.c)
list(FILTER core_sources EXCLUDE REGEX "/encoding_[a-z]+\\.c$") # cmake/ggml.cmake chooses one
include(cmake/kernels.cmake)
add_library(lagoon_core STATIC ${core_sources} ${kernel_sources})
target_link_libraries(lagoon_core PUBLIC PkgConfig::CORE Threads::Threads m ${CMAKE_DL_LIBS})

set(LAGOON_GGML "" CACHE STRING "The prefix where ggml is installed; empty for the system's, or none")
include(cmake/ggml.cmake)
include(cmake/cuda.cmake)

add_library(lagoon_library SHARED src/api/lagoon.c)
target_link_libraries(lagoon_library PRIVATE lagoon_core)
set_target_properties(lagoon_library PROPERTIES OUTPUT_NAME lagoon VERSION ${PROJECT_VERSION} SOVERSION 0
                      PUBLIC_HEADER include/lagoon.h)

file(GLOB program_sources CONFIGURE_DEPENDS src/server/*.c src/hub/*.c src/measure/*.c src/cli/*.c
     src/cli/launch/*.c src/cli/options/*.c)
add_library(lagoon_program OBJECT ${program_sources})
target_link_libraries(lagoon_program PUBLIC lagoon_core PkgConfig::PROGRAM)
include(cmake/embed.cmake)
file(GLOB built_in CONFIGURE_DEPENDS web/* suites/*.json src/cli/launch/*.txt)
embed(lagoon_program ${built_in})
execute_process(COMMAND git describe --always --dirty --abbrev=40 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set_source_files_properties(src/measure/record.c PROPERTIES COMPILE_DEFINITIONS LAGOON_COMMIT="${commit}")
add_executable(lagoon)
target_link_libraries(lagoon PRIVATE lagoon_program)

include(cmake/install.cmake)
if(LAGOON_NATIVE_BUILD)
    include(cmake/package.cmake)
endif()

if(LAGOON_TESTS)
    add_subdirectory(tests)
endif()
