# Adds ggml's back end and quantizers to lagoon_core if a recent enough ggml is found, and stand-ins otherwise.
# Nothing is linked: src/device/ggml/library.c loads the libraries at run time.
set(oldest_ggml 0.12)
set(stand_in ${PROJECT_SOURCE_DIR}/src/device/ggml/absent.c ${PROJECT_SOURCE_DIR}/src/convert/encoding_absent.c)
file(GLOB ggml_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/ggml/*.c
     ${PROJECT_SOURCE_DIR}/src/convert/encoding_ggml.c)
list(REMOVE_ITEM ggml_sources ${stand_in})

# Makes `target`, an object library of our sources for the ggml with these headers and this libggml.so.
# Sets ggml_folder and ggml_plugins to where its libraries and its plug-ins are.
function(add_ggml_objects target headers library)
    get_filename_component(folder ${library} DIRECTORY)
    get_filename_component(real_library ${library} REALPATH)
    string(REGEX MATCH "\\.so(\\.[0-9]+)?[.0-9]*$" ending ${real_library})
    set(suffix .so${CMAKE_MATCH_1})
    if(ending MATCHES "^\\.so\\.([0-9]+\\.[0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS oldest_ggml)
        message(WARNING "${real_library} is ggml ${CMAKE_MATCH_1}, and none before ${oldest_ggml} has been tried. See docs/gpus.md.")
    endif()
    file(STRINGS ${headers}/ggml.h prec_calls REGEX "ggml_prec_set_acc\\(")

    # ggml installs its plug-ins where its own CMake file says, or else with programs.
    set(plugins "")
    file(GLOB with_programs ${folder}/../bin/libggml-*.so)
    if(EXISTS ${folder}/cmake/ggml/ggml-config.cmake)
        file(STRINGS ${folder}/cmake/ggml/ggml-config.cmake plugins REGEX "^set\\(GGML_BACKEND_DIR ")
        string(REGEX REPLACE "^[^\"]*\"(.*)\".*" "\\1" plugins "${plugins}")
    endif()
    if(with_programs AND NOT plugins)
        get_filename_component(plugins ${folder}/../bin ABSOLUTE)
    endif()

    add_library(${target} OBJECT ${ggml_sources})
    target_link_libraries(${target} PRIVATE PkgConfig::CORE)
    target_compile_definitions(${target} PRIVATE OLDEST_GGML="${oldest_ggml}" GGML_SUFFIX="${suffix}"
                               GGML_PLUGINS="${plugins}" GGML_HAS_PREC_CALLS=$<BOOL:${prec_calls}>)
    # After the system's headers: a conda prefix has its own copies of other libraries' too.
    target_compile_options(${target} PRIVATE -idirafter ${headers})
    set(ggml_folder ${folder} PARENT_SCOPE)
    set(ggml_plugins "${plugins}" PARENT_SCOPE)
endfunction()

foreach(found GGML_HEADERS GGML_LIBRARY)
    unset(${found} CACHE)
endforeach()
if(LAGOON_GGML)
    set(where PATHS ${LAGOON_GGML} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()
if(NOT LAGOON_GGML STREQUAL none)
    find_path(GGML_HEADERS ggml-backend.h ${where} PATH_SUFFIXES include)
    find_library(GGML_LIBRARY libggml.so ${where} PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
endif()
if(GGML_HEADERS AND GGML_LIBRARY)
    file(STRINGS ${GGML_HEADERS}/ggml.h recent_enough REGEX "ggml_argsort_top_k\\(")
endif()

set(LAGOON_HAS_GGML OFF CACHE INTERNAL "For the tests")
if(recent_enough)
    set(LAGOON_HAS_GGML ON CACHE INTERNAL "For the tests")
    add_ggml_objects(ggml_objects ${GGML_HEADERS} ${GGML_LIBRARY})
    target_sources(lagoon_core PRIVATE $<TARGET_OBJECTS:ggml_objects>)
    add_library(stand_in OBJECT EXCLUDE_FROM_ALL ${stand_in}) # for the linter
    # A conda prefix also has its own libcurl and others, which must not take the place of those that we link with.
    list(GET PROGRAM_LINK_LIBRARIES 0 system_library)
    get_filename_component(system_folder ${system_library} DIRECTORY)
    if(NOT EXISTS ${system_folder}/libggml.so)
        list(APPEND CMAKE_BUILD_RPATH ${system_folder})
    endif()
    list(APPEND CMAKE_BUILD_RPATH ${ggml_folder})
    # An RPATH, and not a RUNPATH: that would not serve ggml's own dependencies, nor the sanitizers' dlopen.
    if(LAGOON_SANITIZE OR NOT EXISTS ${LAGOON_GGML}/conda-meta)
        target_link_options(lagoon_core PUBLIC LINKER:--disable-new-dtags)
    endif()
elseif(LAGOON_GGML AND NOT LAGOON_GGML STREQUAL none)
    message(FATAL_ERROR "${LAGOON_GGML} has no ggml as shared libraries, or one that is too old: ${oldest_ggml} or later is needed")
else()
    if(GGML_LIBRARY)
        message(WARNING "${GGML_LIBRARY} is too old: ggml ${oldest_ggml} or later is needed")
    endif()
    target_sources(lagoon_core PRIVATE ${stand_in})
    message(NOTICE "Building without ggml: no GPUs but NVIDIA's. See docs/gpus.md.")
endif()
