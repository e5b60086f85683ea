"""Build the C++ core as one pybind11 module, and each .pyx file as a module over its C table."""

import os
from glob import glob
from pathlib import Path
from sysconfig import get_platform

import numpy
from Cython.Build import cythonize
from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, setup

OPTIMIZE = os.environ.get("FASTRL_OPTIMIZE", "-O3")  # Sanitized builds compile faster at -O1.
# Kernels ask for fused multiply-adds by name, so that the source decides how every sum rounds.
FLAGS = [OPTIMIZE, "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"]
# The C table must hold the module's own functions, even in a program that also links libfastrl.
OWN_SYMBOLS = ["-Wl,-Bsymbolic-functions"] if get_platform().startswith("linux") else []
PUBLIC_HEADERS = glob("fastrl/include/*.h")
SOURCES = sorted(glob("csrc/**/*.cpp", recursive=True))
BINDINGS = sorted(glob("csrc/bindings/*.cpp"))

# pybind11 costs seconds in each file that includes it, so the bindings compile as one.
joined = Path("build/bindings.cpp")
joined.parent.mkdir(exist_ok=True)
joined.write_text("".join(f'#include "../{source}"\n' for source in BINDINGS))

core = Pybind11Extension(
    "fastrl._core",
    [str(joined), *(source for source in SOURCES if source not in BINDINGS)],
    include_dirs=["csrc", "fastrl/include"],
    depends=glob("csrc/**/*.h", recursive=True) + PUBLIC_HEADERS,
    define_macros=[("FASTRL_BUILD", None)],
    cxx_std=17,
    extra_compile_args=[*FLAGS, "-pthread"],
    extra_link_args=["-pthread", *OWN_SYMBOLS],
)
per_step = Extension(
    "*",
    ["fastrl/**/*.pyx"],
    include_dirs=["fastrl/include", numpy.get_include()],
    depends=PUBLIC_HEADERS,
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=[*FLAGS, "-g0"],
)

with ParallelCompile("FASTRL_BUILD_JOBS"):
    setup(ext_modules=[core, *cythonize([per_step], build_dir="build/cython")])
