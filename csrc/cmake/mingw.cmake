# A toolchain for 64-bit Windows, on Debian: apt install clang lld g++-mingw-w64-x86-64-posix wine
#
#   cmake -S csrc -B build/windows --toolchain cmake/mingw.cmake

set(CMAKE_SYSTEM_NAME Windows)
set(target x86_64-w64-mingw32)
set(CMAKE_C_COMPILER clang)
set(CMAKE_CXX_COMPILER clang++)
set(CMAKE_C_COMPILER_TARGET ${target})
set(CMAKE_CXX_COMPILER_TARGET ${target})
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Clang does not find the variant of MinGW's C++ library that has threads.
file(GLOB gcc /usr/lib/gcc/${target}/*-posix)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${gcc}/include/c++ ${gcc}/include/c++/${target})
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-fuse-ld=lld -L${gcc}")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-fuse-ld=lld -L${gcc}")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -L${gcc} -static")
