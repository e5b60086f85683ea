/* Q-learning from C. In a corridor of four cells, stepping off the right end pays 1. */

#include <Python.h>
#include <fastrl.h>

enum { CELLS = 4, LEFT = 0, RIGHT = 1 };

static const fastrl_api* api;

/* start_value(discount): the learned value of stepping right from the first cell. */
static PyObject* start_value(PyObject* Py_UNUSED(module), PyObject* argument) {
  const double discount = PyFloat_AsDouble(argument);
  if (PyErr_Occurred()) return NULL;

  double q[CELLS][2] = {{0}};
  const fastrl_table table = {q, CELLS, 2, sizeof(double)};
  for (int t = 0; t < 1000; ++t) {
    const int cell = t / 2 % CELLS, action = t % 2;
    const int next = action == RIGHT ? cell + 1 : cell - (cell > 0);
    const fastrl_transition step = {cell, action, next == CELLS, next % CELLS, next == CELLS};
    if (api->q_update(&table, &step, 0.5, discount, NULL) != FASTRL_OK) {
      return PyErr_Format(PyExc_ValueError, "%s", api->last_error());
    }
  }
  return PyFloat_FromDouble(q[0][RIGHT]);
}

static PyMethodDef methods[] = {{"start_value", start_value, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "corridor_c", .m_methods = methods};

PyMODINIT_FUNC PyInit_corridor_c(void) {
  api = fastrl_import();
  return api ? PyModule_Create(&module) : NULL;
}
