# A toolchain file for packages: this machine's GCC, with the headers and libraries from tools/fetch-sysroot.
# The program then runs wherever the C library is at least as new as theirs.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LAGOON_ARCHITECTURE)
set(CMAKE_SYSTEM_NAME Linux)
if(LAGOON_ARCHITECTURE STREQUAL arm64)
    set(CMAKE_SYSTEM_PROCESSOR aarch64)
else()
    set(CMAKE_SYSTEM_PROCESSOR x86_64)
endif()
set(triple ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
set(CMAKE_C_COMPILER ${triple}-gcc)
set(LAGOON_SYSROOT_LIBRARIES ${CMAKE_SYSROOT}/usr/lib/${triple} ${CMAKE_SYSROOT}/lib/${triple})
list(JOIN LAGOON_SYSROOT_LIBRARIES : library_path)

# Debian's cross compilers look at their own, newer C library before the sysroot's.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include OUTPUT_VARIABLE own_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
string(JOIN " " CMAKE_C_FLAGS_INIT -nostdinc -isystem ${own_headers} -isystem ${CMAKE_SYSROOT}/usr/include/${triple}
       -isystem ${CMAKE_SYSROOT}/usr/include -B${CMAKE_SYSROOT}/usr/lib/${triple}
       # Linux 5.14's, and newer than those headers. An older kernel refuses them, which costs only speed.
       -DMADV_POPULATE_READ=22 -DMADV_POPULATE_WRITE=23)
# The bundled libraries have no path to each other. They inherit an RPATH, but not a RUNPATH.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-Wl,-rpath-link,${library_path} -Wl,--disable-new-dtags -Wl,--as-needed")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/${triple}/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
# OpenSSL's library changes its name between distributions, and we take only SHA-256 from it.
set(pkgcfg_lib_PROGRAM_crypto ${CMAKE_SYSROOT}/usr/lib/${triple}/libcrypto.a CACHE FILEPATH "")
