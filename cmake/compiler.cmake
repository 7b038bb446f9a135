get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${root}/include ${root}/src)
add_compile_definitions(_GNU_SOURCE LAGOON_VERSION="${PROJECT_VERSION}")
# Without contraction, a fused multiply-add happens only where the source has one, so results do not depend on
# the compiler.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wvla
                    -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers)
if(LAGOON_WERROR)
    add_compile_options(-Werror)
endif()
if(LAGOON_ASSERTS OR LAGOON_SANITIZE)
    add_compile_options(-UNDEBUG)
endif()
if(LAGOON_SANITIZE)
    add_compile_definitions(LAGOON_SANITIZED)
    add_compile_options(-fsanitize=${LAGOON_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
    add_link_options(-fsanitize=${LAGOON_SANITIZE})
endif()

# Sets `variable` to a folder of the build with a copy of just these headers. On the include path, it comes before
# any other version that the system has, and brings none of the other libraries' headers that lie beside them.
function(isolate_headers variable name)
    set(folder ${PROJECT_BINARY_DIR}/headers/${name})
    foreach(header ${ARGN})
        get_filename_component(file ${header} NAME)
        configure_file(${header} ${folder}/${file} COPYONLY)
    endforeach()
    set(${variable} ${folder} PARENT_SCOPE)
endfunction()
