# libfastrl: the interface of fastrl.h, with no Python. setup.py builds the package without this.
#
#   cmake -S csrc -B build/c && cmake --build build/c -j2 && cmake --install build/c

cmake_minimum_required(VERSION 3.21)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
file(STRINGS ../pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(fastrl VERSION ${version} LANGUAGES C CXX)
option(FASTRL_TESTS "Build the tests of tests/native, for ctest" OFF)

# GCC cannot align AVX vectors on Windows' stack, and MSVC has no vector types.
if(WIN32 AND NOT (MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL Clang))
  message(FATAL_ERROR "For Windows, build with Clang for MinGW, as cmake/mingw.cmake does.")
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
cmake_path(SET headers NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../fastrl/include)

# The kernels, compiled once for both libraries.

set(subjects base capi control/riccati deep envs learning nn planning replay updates)
list(TRANSFORM subjects APPEND /*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${subjects})
add_library(fastrl_kernels OBJECT ${sources})
set_target_properties(fastrl_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(fastrl_kernels PUBLIC . ${headers})
target_compile_features(fastrl_kernels PUBLIC cxx_std_17)
target_compile_definitions(fastrl_kernels PRIVATE FASTRL_BUILD)
# Kernels ask for fused multiply-adds by name, so that the source decides how every sum rounds.
target_compile_options(fastrl_kernels PUBLIC -ffp-contract=off -fno-math-errno -fno-fast-math)
target_link_libraries(fastrl_kernels PUBLIC -pthread)
# Reading these is half of the work for most files.
target_precompile_headers(fastrl_kernels PRIVATE
  <algorithm> <chrono> <cmath> <functional> <memory> <mutex> <numeric> <optional> <sstream> <vector>)
set(objects $<FILTER:$<TARGET_OBJECTS:fastrl_kernels>,EXCLUDE,cmake_pch>)

add_library(fastrl SHARED ${objects})
add_library(fastrl_static STATIC)
set_target_properties(fastrl PROPERTIES SOVERSION 1)  # The interface only grows.
set_target_properties(fastrl_static PROPERTIES OUTPUT_NAME fastrl EXPORT_NAME static)
target_link_libraries(fastrl PRIVATE -pthread)

# What a C linker must be told that a C++ one knows.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_DUPLICATES runtime)
target_link_libraries(fastrl_static INTERFACE ${runtime} -pthread)

if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  # Visibility does not hide the standard library's templates. The pool's threads outlive dlclose.
  target_link_options(fastrl PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete)

  # An archive hides nothing, unless its objects are first linked into one. With their groups
  # of sections left in, a program's copy of a template would displace ours.
  target_compile_options(fastrl_kernels PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  add_custom_command(OUTPUT fastrl.o DEPENDS fastrl_kernels ${objects} COMMAND_EXPAND_LISTS VERBATIM
    COMMAND ${CMAKE_LINKER} -r ${objects} -o fastrl.o
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=fastrl_* -R .group fastrl.o)
  target_sources(fastrl_static PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/fastrl.o)
  set_target_properties(fastrl_static PROPERTIES LINKER_LANGUAGE C)
else()
  target_sources(fastrl_static PRIVATE ${objects})
endif()

if(WIN32)
  target_link_options(fastrl PRIVATE -static)  # So that it needs none of MinGW's own DLLs.
endif()

foreach(library fastrl fastrl_static)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${headers}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(fastrl::fastrl ALIAS fastrl)
add_library(fastrl::static ALIAS fastrl_static)

# Installation. Nothing installed names its prefix, so the whole tree may be moved.

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fastrl)
install(TARGETS fastrl fastrl_static EXPORT fastrl)
install(FILES ${headers}/fastrl.h TYPE INCLUDE)
install(EXPORT fastrl FILE fastrl-config.cmake NAMESPACE fastrl:: DESTINATION ${package})
write_basic_package_version_file(fastrl-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fastrl-config-version.cmake DESTINATION ${package})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM runtime PREPEND -l REGEX "^[^/]")
list(JOIN runtime " " runtime)
configure_file(cmake/fastrl.pc.in fastrl.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fastrl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(FASTRL_TESTS)
  enable_testing()
  add_subdirectory(../tests/native tests)
endif()
