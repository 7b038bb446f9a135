# Adds our CUDA back end to lagoon_core: its host code, and its kernels as one embedded fat binary.
set(LAGOON_NVCC auto CACHE STRING "NVIDIA's compiler, none, or else auto or fetch, as tools/find-nvcc takes them")
# Machine code also runs on later cards of its major version, so these cover sm_75 to sm_121.
set(LAGOON_CUDA_TARGETS "75;80;86;90;100;110;120;121" CACHE STRING "The sm_ numbers to compile the kernels for")

set(kernels_folder ${PROJECT_BINARY_DIR})
if(LAGOON_NATIVE_BUILD)
    set(kernels_folder ${LAGOON_NATIVE_BUILD})
    load_cache(${LAGOON_NATIVE_BUILD} READ_WITH_PREFIX "" LAGOON_NVCC LAGOON_CUDA_TARGETS)
endif()
set(nvcc ${LAGOON_NVCC})
if(nvcc MATCHES "^(auto|fetch|)$")
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/find-nvcc ${kernels_folder}/nvidia ${nvcc}
                    OUTPUT_VARIABLE nvcc OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT nvcc AND LAGOON_NVCC STREQUAL fetch)
    message(FATAL_ERROR "NVIDIA's compiler could not be fetched; NVCC=none builds without our CUDA kernels")
endif()
set(stand_in ${PROJECT_SOURCE_DIR}/src/device/cuda/absent.c)
if(NOT nvcc OR nvcc STREQUAL none)
    target_sources(lagoon_core PRIVATE ${stand_in})
    message(NOTICE "Building without NVIDIA's compiler, so without our CUDA kernels. `make NVCC=fetch` gets it.")
    return()
endif()

# The compiler knows its own version, targets and headers, however it was installed.
set(module ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/module.cu)
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE about)
execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known)
execute_process(COMMAND ${nvcc} --dryrun -E ${module} ERROR_VARIABLE steps)
string(REGEX MATCH "release ([0-9.]+)" about "${about}")
set(cuda_release ${CMAKE_MATCH_1})
if(NOT cuda_release VERSION_GREATER_EQUAL 12.0)
    message(FATAL_ERROR "${nvcc} is not the compiler of CUDA 12 or later; give make NVCC=PATH, NVCC=fetch or NVCC=none")
endif()
string(REGEX MATCH "INCLUDES=\"-I([^\"]+)\"" steps "${steps}")
unset(CUDA_INCLUDE CACHE)
find_path(CUDA_INCLUDE cudaTypedefs.h HINTS ${CMAKE_MATCH_1} REQUIRED)
isolate_headers(cuda_headers cuda ${CUDA_INCLUDE}/cuda.h ${CUDA_INCLUDE}/cudaTypedefs.h)

# The source has two versions, Turing's and the rest. PTX of the later one lets the driver serve newer cards.
set(later_targets "")
set(codes "")
set(target_names "")
foreach(target ${LAGOON_CUDA_TARGETS})
    if(known MATCHES "sm_${target}\n")
        string(APPEND target_names " sm_${target}")
        if(target GREATER 75)
            string(APPEND later_targets "sm_${target},")
        endif()
    endif()
endforeach()
if(later_targets)
    list(APPEND codes --generate-code=arch=compute_80,code=[${later_targets}compute_80])
endif()
if(target_names MATCHES sm_75 AND later_targets)
    list(APPEND codes --generate-code=arch=compute_75,code=sm_75)
elseif(NOT later_targets) # so that a later card runs Turing's version
    list(APPEND codes --generate-code=arch=compute_75,code=[sm_75,compute_75])
endif()

set(image ${kernels_folder}/kernels.fatbin)
file(GLOB kernel_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/*)
# kernels.log has each kernel's registers and spills. A test reads it.
if(NOT LAGOON_NATIVE_BUILD)
    add_custom_command(
        OUTPUT ${image}
        COMMAND ${CMAKE_COMMAND} -E env sh -c "\"$@\" 2>kernels.log || { cat kernels.log; exit 1; }" nvcc ${nvcc} -fatbin
                -std=c++17 -allow-unsupported-compiler -Xptxas=-v -Xfatbin=-compress-all ${codes}
                -I${PROJECT_SOURCE_DIR}/src ${module} -o ${image}
        DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/src/plan/cuda_layout.h
        COMMENT "Compiling the CUDA kernels for${target_names}" VERBATIM)
endif()
file(CONFIGURE OUTPUT cuda_image.c @ONLY CONTENT [[
#include "device/cuda/image.h"
__asm__(".pushsection .rodata\n.balign 64\n.globl cuda_image\n.hidden cuda_image\n"
        "cuda_image: .incbin \"@image@\"\n.popsection");
const char cuda_image_description[] = "@cuda_release@, for@target_names@";
]])
set_source_files_properties(${PROJECT_BINARY_DIR}/cuda_image.c PROPERTIES OBJECT_DEPENDS ${image})
# A target of its own, so that the kernels compile beside the C.
add_library(cuda_image OBJECT ${PROJECT_BINARY_DIR}/cuda_image.c ${image})

file(GLOB cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/cuda/*.c
     ${PROJECT_SOURCE_DIR}/src/device/cuda/check/*.c)
list(REMOVE_ITEM cuda_sources ${stand_in})
add_library(cuda_host OBJECT ${cuda_sources})
target_include_directories(cuda_host SYSTEM PUBLIC ${cuda_headers})
target_sources(lagoon_core PRIVATE $<TARGET_OBJECTS:cuda_host> $<TARGET_OBJECTS:cuda_image>)
add_library(cuda_stand_in OBJECT EXCLUDE_FROM_ALL ${stand_in}) # for the linter
set(LAGOON_HAS_CUDA ON)
