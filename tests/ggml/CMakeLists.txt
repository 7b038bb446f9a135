# The program once more, and an RPC worker, on the latest ggml, which `make test-slow` fetches. Users with a recent
# distribution get that one, and only it has RPC. It needs a newer C library than this machine may have, so these
# two run on the one that came with it.
set(latest ${PROJECT_SOURCE_DIR}/deps/latest-ggml)
file(GLOB loader CONFIGURE_DEPENDS ${latest}/lib/ld-linux*)
if(NOT loader OR LAGOON_SANITIZE OR NOT LAGOON_HAS_GGML)
    if(LAGOON_HAS_GGML)
        add_library(rpc_worker OBJECT EXCLUDE_FROM_ALL rpc_worker.c) # for the linter
        target_link_libraries(rpc_worker ggml_objects)
    endif()
    return()
endif()

add_ggml_objects(latest_ggml_objects ${latest}/include ${latest}/lib/libggml.so)
add_executable(lagoon-latest-ggml)
add_executable(rpc_worker rpc_worker.c)
target_link_libraries(lagoon-latest-ggml lagoon_program)
foreach(program lagoon-latest-ggml rpc_worker)
    # Objects come before the core library in the link, so they take the place of its versions.
    target_link_libraries(${program} latest_ggml_objects lagoon_core)
    target_link_options(${program} PRIVATE LINKER:--dynamic-linker=${loader},--disable-new-dtags)
    set_target_properties(${program} PROPERTIES BUILD_RPATH ${latest}/lib RUNTIME_OUTPUT_DIRECTORY ..)
endforeach()
