// fastrl._core: the settings, the C table, and a submodule per subject.

#include <pybind11/stl.h>

#include <map>
#include <string>

#include "base/callback.h"
#include "base/errors.h"
#include "base/isa.h"
#include "base/memory.h"
#include "base/threads.h"
#include "bindings/python.h"
#include "capi/table.h"

namespace fastrl {
namespace {

auto& submodules() {
  static std::map<std::string, void (*)(py::module_&)> binders;
  return binders;
}

// pybind11 already knows the standard bases of ValueError and IndexError.
void translate_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const LinAlgError& error) {
    py::set_error(py::module_::import("numpy.linalg").attr("LinAlgError"), error.what());
  } catch (const CallbackFailed& error) {
    const py::object raised =
        py::module_::import("fastrl._numba")
            .attr("exception_of")(error.failure.status, error.failure.details);
    if (!error.note.empty()) raised.attr("add_note")(error.note);
    py::set_error(py::type::of(raised), raised);
  }
}

}  // namespace

// threadpoolctl tells this library from others named _core by this symbol.
extern "C" PYBIND11_EXPORT int fastrl_num_threads() { return num_threads(); }

Submodule::Submodule(const char* name, void (*bind)(py::module_&)) { submodules()[name] = bind; }

PYBIND11_MODULE(_core, core) {
  py::register_local_exception_translator(translate_error);

  core.attr("c_table") = py::capsule(&capi::table, FASTRL_CAPSULE);
  core.attr("compiler") = __VERSION__;
  core.attr("max_threads") = kMaxThreads;
  core.def("supported_isas", supported_isas);
  core.def("isa", isa_name);
  core.def("set_isa", set_isa);
  core.def("num_threads", num_threads);
  core.def("set_num_threads", set_num_threads);
  core.def("require_memory", require_memory);

  for (const auto& [name, bind] : submodules()) {
    py::module_ submodule = core.def_submodule(name.c_str());
    bind(submodule);
  }
}

}  // namespace fastrl
