# lagoon-emulated is the program's own host code and kernel source, on a stand-in for NVIDIA's driver and card.

# Threads of a block are fibers, whose stacks the other sanitizers would not know of.
set(fiber_options -fno-sanitize=all -O2 -march=native -fno-strict-aliasing)
set(kernel_options ${fiber_options} -fsanitize=alignment -fsanitize-undefined-trap-on-error)
foreach(version turing later)
    add_library(emulated_${version}_kernels OBJECT kernels.c)
    target_compile_options(emulated_${version}_kernels PRIVATE ${kernel_options})
endforeach()
target_compile_definitions(emulated_turing_kernels PRIVATE TURING=1)

add_library(emulated_card OBJECT threads.c instructions.c memory.c)
target_compile_options(emulated_card PRIVATE ${fiber_options} -O3 -ffp-contract=fast -funroll-loops)

add_library(emulated_driver OBJECT driver.c streams.c faults.c)
target_compile_options(emulated_driver PRIVATE -isystem ${cuda_headers})
target_link_libraries(emulated_driver PUBLIC lagoon_core)
target_link_options(emulated_driver PUBLIC LINKER:--wrap=dlopen,--wrap=dlsym,--wrap=host_run_experts,--wrap=weights_upload)
set(card emulated_driver emulated_card)
set(card_with_kernels ${card} emulated_turing_kernels emulated_later_kernels)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(lagoon-emulated)
target_link_libraries(lagoon-emulated lagoon_program ${card_with_kernels})
foreach(model ${demo_models}) # --demo looks beside the program
    configure_file(${model} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} COPYONLY)
endforeach()

add_executable(test_device_emulated ../unit/test_device.c)
target_link_libraries(test_device_emulated PkgConfig::CMOCKA ${card_with_kernels})

add_executable(planted_bugs planted_bugs.c)
target_compile_options(planted_bugs PRIVATE ${kernel_options} -isystem ${cuda_headers})
target_link_libraries(planted_bugs ${card})
