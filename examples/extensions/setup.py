"""Extensions on fastrl's header. With fastrl, Cython and pybind11: python setup.py build_ext -i"""

from pathlib import Path

from Cython.Build import cythonize
from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup

import fastrl

include = [fastrl.get_include()]
cython = Extension("*", ["*.pyx"], include_dirs=include)

setup(
    name="fastrl-example-extensions",
    ext_modules=[
        Extension("corridor_c", ["corridor_c.c"], include_dirs=include),
        Pybind11Extension("pendulum_pybind", ["pendulum_pybind.cpp"], include_dirs=include),
        # Cython cannot find c_api.pxd through the import hook of an editable install.
        *cythonize(cython, include_path=[str(Path(fastrl.__file__).parents[1])], build_dir="build"),
    ],
    py_modules=[],
)
