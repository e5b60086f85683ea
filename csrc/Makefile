# The kernels as a static library, with no Python: make -C csrc -j2
# setup.py builds the package, and does not use this file.

BUILD ?= ../build/native
SUBJECTS ?= $(filter-out bindings,$(patsubst %/,%,$(wildcard */)))
CXXFLAGS ?= -O3
REQUIRED = -std=c++17 -ffp-contract=off -fno-math-errno -pthread -I. -I../fastrl/include
OBJECTS = $(patsubst %.cpp,$(BUILD)/%.o,$(shell find $(SUBJECTS) -name '*.cpp'))

$(BUILD)/libfastrl.a: $(OBJECTS)
	$(RM) $@ && $(AR) qcs $@ $^

$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(REQUIRED) $(CXXFLAGS) -MMD -c $< -o $@

# Programs on the library: make -C csrc run PROGRAM=../examples/standalone.cpp
run: $(BUILD)/libfastrl.a
	$(CXX) $(REQUIRED) $(CXXFLAGS) $(PROGRAM) $< -o $(BUILD)/program
	$(EMULATOR) $(BUILD)/program

.PHONY: run
-include $(OBJECTS:.o=.d)
