"""lit's settings.

RUN lines can call fusec, fusec-opt, FileCheck, not, count and split-file by name, and use
%examples, %root (the checkout) and %python. `REQUIRES: nvcc` and `REQUIRES: gpu` skip a test where
those are missing. Folders named Inputs hold no tests.
"""

import os
import shlex
import shutil
import subprocess
import sys

import lit.formats


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listing.stdout.startswith("GPU")


config.name = "fusec"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".fuse", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.join(config.source_dir, "test", "lit")
config.test_exec_root = os.path.join(config.binary_dir, "test", "lit")

config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.environment["XDG_CACHE_HOME"] = os.path.join(config.binary_dir, "test", "cache")
for name in ("CXX", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

config.substitutions += [
    ("%examples", shlex.quote(os.path.join(config.source_dir, "examples"))),
    ("%root", shlex.quote(config.source_dir)),
    ("%python", shlex.quote(sys.executable)),
]

if shutil.which("nvcc"):
    config.available_features.add("nvcc")
if has_gpu():
    config.available_features.add("gpu")
