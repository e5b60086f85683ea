"""Builds extensions on fastrl's header. With fastrl installed: python setup.py build_ext -i"""

from setuptools import Extension, setup

import fastrl

setup(
    name="fastrl-example-extensions",
    ext_modules=[Extension("corridor_c", ["corridor_c.c"], include_dirs=[fastrl.get_include()])],
    py_modules=[],
)
