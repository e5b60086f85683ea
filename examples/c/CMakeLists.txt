# Three programs on an installed libfastrl, with no Python:
#
#   cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH=<where fastrl is installed>
#   cmake --build build/example && ctest --test-dir build/example --verbose

cmake_minimum_required(VERSION 3.21)
project(fastrl_examples C)
find_package(fastrl REQUIRED)
enable_testing()

add_executable(plan plan.c)
target_link_libraries(plan fastrl::fastrl m)
add_test(NAME plan COMMAND plan)

add_executable(train train.c cart.c)
target_link_libraries(train fastrl::fastrl m)
add_test(NAME train COMMAND train)

# This one is a single file to copy to a robot.
add_executable(act act.c)
target_link_libraries(act fastrl::static)
add_test(NAME act COMMAND act policy.flat actions.txt WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
