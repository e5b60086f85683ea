# Tests that need no Python: cmake -S csrc -B build/c -DFASTRL_TESTS=ON, then build and run ctest.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})  # Beside the DLL, on Windows.
set(policies ${CMAKE_CURRENT_SOURCE_DIR}/policies)

foreach(name kernels races)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} fastrl_kernels)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(name c_kernels c_learners c_policies)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} fastrl m)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)  # For a sanitizer's C++ runtime.
  add_test(NAME ${name} COMMAND ${name} ${policies})
endforeach()

# With -fsanitize=fuzzer-no-link among Clang's flags, so that the library reports its coverage.
if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz_policy fuzz_policy.cpp)
  target_link_libraries(fuzz_policy fastrl_kernels -fsanitize=fuzzer)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/corpus)
  add_test(NAME fuzz_policy COMMAND fuzz_policy -seed=1 -runs=30000 corpus ${policies})
endif()
