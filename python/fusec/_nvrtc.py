"""Finds the NVRTC that pip installed, for itself or for PyTorch, CuPy or JAX."""

import importlib.util
from pathlib import Path

# Where both are there, the older one's code loads on more drivers.
_LIBRARIES = ["cuda_nvrtc/lib/libnvrtc.so.12", "cu13/lib/libnvrtc.so.13"]


def find_nvrtc() -> Path | None:
    package = importlib.util.find_spec("nvidia")
    folders = list(package.submodule_search_locations or ()) if package else []
    paths = (Path(folder, library) for library in _LIBRARIES for folder in folders)
    return next((path for path in paths if path.is_file()), None)
