"""The package as pip installs it, used from outside the checkout.

To spare a second build of the compiler, the wheel takes it from an installed copy of build/.
"""

import os
import re
import subprocess
import sys
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from bench.chains import ROOT
from bench.spec import execute

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    prefix = folder / "prefix"
    execute("cmake", "--install", ROOT / "build", "--prefix", prefix)
    cmake = ["source-dir=python", f"args=-DCMAKE_PREFIX_PATH={prefix}"]
    settings = [f"--config-settings=cmake.{setting}" for setting in cmake]
    offline = ["--no-index", "--no-deps"]
    execute(*PIP, "wheel", ROOT, "--no-build-isolation", *offline, *settings, "-w", folder)
    prefix.rename(folder / "moved")
    tag, module = "cp312-abi3", "fusec/_native.abi3.so"
    if sys.version_info < (3, 12):
        tag, module = "cp311-cp311", "fusec/_native" + EXTENSION_SUFFIXES[0]
    (wheel,) = folder.glob(f"fusec-*-{tag}-linux_*.whl")
    assert {"fusec/py.typed", "fusec/_native.pyi", module} <= set(zipfile.ZipFile(wheel).namelist())
    execute(*PIP, "install", wheel, *offline, "--target", folder / "site")
    return folder / "site"


def test_the_module_the_backend_and_the_command(site, tmp_path, request):
    def run(*command, status=0):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stdout

    device, command = request.config.getoption("device"), site / "bin" / "fusec"
    spec = run(sys.executable, ROOT / "examples" / "python" / "three_ways.py", device)
    assert "kernel pooled_features(" in spec
    (tmp_path / "model.fuse").write_text(spec)
    run(command, "run", "model.fuse", "--device", device, "--check")
    run(command, "--no-such-flag", status=2)
    if device != "reference":
        run(command, "model.fuse", "--emit", "cubin", "-o", "model.cubin")
        assert (tmp_path / "model.cubin").read_bytes().startswith(b"\x7fELF")

    maps = run(sys.executable, "-c", "import fusec; print(open('/proc/self/maps').read())")
    assert str(site / "fusec" / "lib" / "libfusec.so") in maps
    for unwanted in ["LLVM", "MLIR", "libtorch"]:
        assert unwanted not in maps


def test_the_build_folder_serves_a_later_python_too():
    cache = (ROOT / "build" / "CMakeCache.txt").read_text()
    found = re.search(r"(?m)^FUSEC_LATER_PYTHON:\w+=(/.*)", cache)
    if not found:
        pytest.skip("the build has one Python")
    script = f"""
import sys
sys.path.insert(0, {str(ROOT / "build" / "python")!r})
import fusec
print(fusec._native.__file__, fusec.compile("kernel same(x: f32[3]) {{ return x }}"))
"""
    assert execute(found[1], "-c", script).endswith("_native.abi3.so <fusec.Kernel same(x)>\n")
