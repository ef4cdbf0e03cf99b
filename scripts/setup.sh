# The set-up that every script shares. Source it, then call set_up and build.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

debian_packages=(
  clang-22 clang-format-22 clang-tidy-22 cmake g++ git libboost-context-dev libclang-rt-22-dev
  libgmock-dev libgtest-dev libmlir-22-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools
  ninja-build python3-dev python3-venv shellcheck
)
conda_packages=(
  clang-tools=22 clangxx=22 cmake compiler-rt=22 git gmock gtest gxx libboost-devel lit lld=22
  llvmdev=22 mlir=22 ninja python=3.12 shellcheck
)
# NVIDIA's own wheels, at the version that PyTorch's also ask for.
cuda_wheels='cuda-toolkit[cccl,crt,cudart,nvcc,nvrtc,nvvm]==13.0.2'
# The oldest toolkit that fusec accepts: its NVRTC, and the headers that a launcher includes.
oldest_cuda_wheels=(nvidia-cuda-{nvcc,nvrtc,runtime}-cu12==12.1.105)

nanobind='nanobind>=3.1,<4'

conda_prefix=$PWD/build/conda
venv=$PWD/build/venv
newest_venv=$PWD/build/venv-newest

say() { printf '==> %s\n' "$*"; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

have_gpu() { have nvidia-smi && nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    return 1
  fi
}

# Fails, having installed nothing, where apt cannot supply the toolchain.
use_debian_toolchain() {
  have apt-get || return
  local package missing=()
  for package in "${debian_packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  if ((${#missing[@]})); then
    say "Will install with apt-get, as root: ${missing[*]}"
    # One unreachable source makes the update fail, although the others may be enough.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq -y --no-install-recommends "${missing[@]}" || return
  fi
  PATH=/usr/lib/llvm-22/bin:$PATH
}

# conda_install folder package...
conda_install() {
  local stamp=$1/packages.txt conda
  [[ $(cat "$stamp" 2>/dev/null) != "${*:2}" ]] || return 0
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  [[ $conda ]] || fail "there is no micromamba, mamba or conda to get these from conda-forge:" \
    "${*:2}. Install one of those, and run this again."
  say "Will install from conda-forge into ${1#"$PWD"/}: ${*:2}"
  "$conda" create -q -y -p "$1" --override-channels -c conda-forge "${@:2}" ||
    fail "that failed. To see why, run: $conda create -p $1 --override-channels -c conda-forge ${*:2}"
  echo "${*:2}" >"$stamp"
}

use_conda_toolchain() {
  conda_install "$conda_prefix" "${conda_packages[@]}"
  PATH=$conda_prefix/bin:$PATH
  export CMAKE_PREFIX_PATH=$conda_prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

# Compiling every module would take half of the time, and most are never imported.
pip_install() {
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "$@"
}

use_cuda() {
  have nvcc || PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  have nvcc && [[ $(nvcc --version) =~ release\ (12\.[1-9]|1[3-9]) ]] && return
  local toolkit=$PWD/build/cuda
  if [[ ! -x $toolkit/bin/nvcc ]]; then
    say "There is no CUDA 12.1 or later. Will install with pip into build/venv: $cuda_wheels"
    pip_install "$cuda_wheels"
    local installed=("$venv"/lib/python3*/site-packages/nvidia/cu13) library
    # The wheels lack the names under which nvcc and the linker look.
    ln -sfn lib "${installed[0]}/lib64"
    for library in libcudart libnvrtc; do
      ln -sf "$library.so.13" "${installed[0]}/lib/$library.so"
    done
    ln -sfn "${installed[0]}" "$toolkit"
  fi
  export CUDA_HOME=$toolkit
  export LD_LIBRARY_PATH=$toolkit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  PATH=$toolkit/bin:$PATH
}

# Puts the toolchain and nvcc on PATH, and nanobind where CMake looks for it.
set_up() {
  mkdir -p build
  if [[ -e $conda_prefix/packages.txt ]] || ! use_debian_toolchain; then
    use_conda_toolchain
  fi
  use_cuda
  local bindings=("$venv"/lib/python3*/site-packages/nanobind)
  if [[ ! -d ${bindings[0]} ]]; then
    say "Will install with pip into build/venv: $nanobind"
    pip_install "$nanobind"
    # A build folder that was configured without it has left the Python package out.
    [[ ! -e build/CMakeCache.txt ]] || touch build/CMakeCache.txt
  fi
}

# install_pytorch folder requirements
install_pytorch() {
  cmp -s "$2" "$1/requirements.txt" && return
  say "Will install with pip into ${1#"$PWD"/}, about 5 GB: $(grep -v '^#' "$2" | xargs)"
  venv=$1 pip_install -r "$2"
  cp "$2" "$1/requirements.txt"
}

# Puts a Python with PyTorch, pytest and the linters on PATH.
set_up_python() {
  install_pytorch "$venv" scripts/requirements.txt
  PATH=$venv/bin:$PATH
}

set_up_newest_pytorch() { install_pytorch "$newest_venv" scripts/requirements-newest.txt; }

# Puts the oldest toolkit where the tests look for it. NVIDIA has its wheels only for x86-64.
set_up_oldest_cuda() {
  local folder=$PWD/build/oldest-cuda
  [[ $(uname -m) == x86_64 ]] || return 0
  if [[ $(cat "$folder/wheels.txt" 2>/dev/null) != "${oldest_cuda_wheels[*]}" ]]; then
    say "Will install with pip into build/oldest-cuda, about 45 MB: ${oldest_cuda_wheels[*]}"
    rm -rf "$folder"
    pip_install --no-deps --target "$folder" "${oldest_cuda_wheels[@]}"
    echo "${oldest_cuda_wheels[*]}" >"$folder/wheels.txt"
  fi
}

# build_preset preset folder target...
build_preset() {
  say "Building into $2/"
  [[ -e $2/build.ninja ]] || cmake --preset "$1" --log-level=WARNING
  cmake --build "$2" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:3}"
}

# build target...
build() { build_preset default build "$@"; }
