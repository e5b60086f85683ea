"""One action of a 64x64 policy from C, beside ONNX Runtime's C++ interface.

python bench/policy_latency.py <prefix of libfastrl> <prefix of conda-forge's onnxruntime-cpp>
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from test_export import trained_policy

source = Path(__file__).resolve().with_suffix(".cpp")
ours, theirs = (Path(prefix).resolve() for prefix in sys.argv[1:])
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    policy = trained_policy()
    policy.to_flat("policy.flat")
    policy.to_onnx("policy.onnx")
    # ONNX Runtime pays for each node, so it is also timed without the scaling and the clipping.
    layers = [node for node in onnx.load("policy.onnx").graph.node if node.op_type == "Gemm"]
    onnx.utils.extract_model("policy.onnx", "network.onnx", layers[0].input[:1], layers[-1].output)

    headers = next(theirs.rglob("onnxruntime_cxx_api.h")).parent
    flags = [f"-I{ours}/include", f"-I{headers}", "-lfastrl", "-lonnxruntime"]
    flags += [f"{flag}{prefix}/lib" for prefix in (ours, theirs) for flag in ("-L", "-Wl,-rpath,")]
    subprocess.run(["c++", "-O2", "-std=c++17", source, *flags, "-o", "latency"], check=True)
    subprocess.run(["./latency"], check=True)
