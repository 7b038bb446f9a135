# These programs are run by pytest, which also makes the models that some of them need.
option(LAGOON_EMULATION "Also build for instructions that this CPU may lack: VNNI, BF16 and Arm's" ON)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    if(name STREQUAL test_library)
        target_link_libraries(${name} lagoon_library PkgConfig::CMOCKA)
    else()
        target_link_libraries(${name} lagoon_core PkgConfig::CMOCKA)
    endif()
endforeach()
target_link_options(test_speculator PRIVATE LINKER:--wrap=clock_gettime,--wrap=drafter_catch_up,--wrap=drafter_propose)

add_library(kernel_checks OBJECT kernels/check_kernels.c kernels/check_matmul.c kernels/check_rowwise.c
            kernels/check_attention.c)
target_link_libraries(kernel_checks PUBLIC lagoon_core)
add_executable(check_kernels)
target_link_libraries(check_kernels kernel_checks)

# The same programs with three instructions done in software, for machines that lack them. Objects come before
# the core library in the link, so they take the place of its versions.
if(family STREQUAL x86)
    add_library(emulated_features OBJECT kernels/emulated_features.c)
    add_executable(check_kernels_other_tuning kernels/other_tuning.c)
    target_link_libraries(check_kernels_other_tuning kernel_checks)
    target_link_options(check_kernels_other_tuning PRIVATE LINKER:--wrap=x86_is_zen5)
endif()
if(family STREQUAL x86 AND LAGOON_EMULATION)
    set(emulated $<TARGET_OBJECTS:emulated_features>)
    foreach(level avx2_vnni avx512_vnni avx512_bf16)
        string(REGEX MATCH "^[^_]+" base ${level})
        add_library(emulated_${level} OBJECT ../src/kernels/x86/${level}.c)
        target_compile_options(emulated_${level} PRIVATE ${${base}_flags} -O1 -fno-sanitize=undefined
                               -include ${CMAKE_CURRENT_SOURCE_DIR}/kernels/emulate.h)
        list(APPEND emulated $<TARGET_OBJECTS:emulated_${level}>)
    endforeach()
    add_executable(check_kernels_emulated ${emulated})
    target_link_libraries(check_kernels_emulated kernel_checks)
    add_executable(lagoon_other_cpus ${emulated})
    target_link_libraries(lagoon_other_cpus lagoon_program)
endif()

if(family STREQUAL x86 AND LAGOON_EMULATION)
    include(ExternalProject)
    ExternalProject_Add(arm_kernels SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/kernels/arm BINARY_DIR arm
                        CMAKE_ARGS -DLAGOON_WERROR=${LAGOON_WERROR} BUILD_ALWAYS ON INSTALL_COMMAND "")
endif()

add_executable(typist typist/typist.c)
target_link_libraries(typist lagoon_core)
add_executable(lagoon_scripted typist/scripted.c)
target_link_libraries(lagoon_scripted lagoon_program)
target_link_options(lagoon_scripted PRIVATE LINKER:--wrap=picking_pick)

add_executable(speculation ../bench/speculation.c)
target_link_libraries(speculation lagoon_core)
add_executable(expert_cache ../bench/expert_cache.c)
target_link_libraries(expert_cache lagoon_core)
add_executable(ceilings ../bench/ceilings.c)
target_link_libraries(ceilings lagoon_core)
target_link_options(ceilings PRIVATE LINKER:--wrap=route_by_expert)
add_executable(phases ../bench/phases.c)
target_link_libraries(phases lagoon_core)
target_link_options(phases PRIVATE LINKER:--wrap=run_phase,--wrap=run_phase_in_ranges)

add_subdirectory(fuzz)
add_subdirectory(ggml)
if(LAGOON_HAS_CUDA)
    add_subdirectory(emulator)
endif()

add_executable(lagoon_faulty faults/faults.c)
target_link_libraries(lagoon_faulty lagoon_program)
foreach(name malloc calloc realloc aligned_alloc strdup vasprintf mmap pthread_create json_object_new_object
        json_object_new_array json_object_new_string_len json_object_new_int64 fwrite pwrite fsync rename symlink)
    target_link_options(lagoon_faulty PRIVATE LINKER:--wrap=${name})
endforeach()

add_library(example OBJECT ../examples/chat.c) # for the linter; a test builds it against an installation
add_executable(sampling ../bench/sampling.c)
target_link_libraries(sampling lagoon_core)
