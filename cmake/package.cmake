# A .deb of what `make install` gives, for packaging/build-packages. Its dependencies have these names, or provide
# them, from Debian 11 to Debian 13 and from Ubuntu 22.04 to 24.04.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME lagoon-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Lagoon authors")
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${LAGOON_ARCHITECTURE})
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "It replaces llama-server for these models: same files, flags and protocols.")
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.31)" ca-certificates libcurl4 libedit2 libevent-2.1-7
       libevent-pthreads-2.1-7 libhwloc15 libjson-c5 libpcre2-8-0 libxxhash0 libzstd1 zlib1g)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libgomp1, libstdc++6, libvulkan1") # for ggml
include(CPack)
