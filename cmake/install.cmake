# Everything is found by a relative path, so that an installation can be moved.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
include(GNUInstallDirs)
install(TARGETS lagoon lagoon_library)

file(GLOB demo_models CONFIGURE_DEPENDS models/*.gguf)
foreach(model ${demo_models})
    configure_file(${model} . COPYONLY)
endforeach()
install(FILES ${demo_models} DESTINATION ${CMAKE_INSTALL_DATADIR}/lagoon)
file(RELATIVE_PATH data_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/lagoon)
target_compile_definitions(lagoon_program PRIVATE LAGOON_DATA_FROM_PROGRAM="${data_from_program}")

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/lagoon.pc.in lagoon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lagoon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(LAGOON_NATIVE_BUILD)
    install(FILES ${LAGOON_NATIVE_BUILD}/lagoon.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
else()
    add_custom_command(OUTPUT lagoon.1 DEPENDS lagoon packaging/write-manual VERBATIM
                       COMMAND ${PROJECT_SOURCE_DIR}/packaging/write-manual $<TARGET_FILE:lagoon> lagoon.1)
    add_custom_target(manual ALL DEPENDS lagoon.1)
    install(FILES ${PROJECT_BINARY_DIR}/lagoon.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
install(FILES packaging/completion.bash RENAME lagoon DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR})

# lib/lagoon is for libraries that come along: a package's, or a ggml that is not the system's.
set(bundle ${CMAKE_INSTALL_LIBDIR}/lagoon)
file(RELATIVE_PATH bundle_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/lagoon)
set_target_properties(lagoon PROPERTIES INSTALL_RPATH $ORIGIN/${bundle_from_program})
set_target_properties(lagoon_library PROPERTIES INSTALL_RPATH $ORIGIN/lagoon)
if(LAGOON_HAS_GGML AND LAGOON_GGML)
    configure_file(cmake/bundle_ggml.cmake.in bundle_ggml.cmake @ONLY)
    install(SCRIPT ${PROJECT_BINARY_DIR}/bundle_ggml.cmake)
endif()
