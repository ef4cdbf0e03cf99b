"""Runs the `fusec` command in a folder of its own, as a user would."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

SPECS = {
    "twice.fuse": "kernel twice(x: f32[...]) { return 2 * x }",
    "rows.fuse": "dim N = 40\nkernel rows(x: f32[N, 300]) { return sum(x * x, dim=1) }",
    "step.fuse": """kernel step(mut total: f32[N], by: f32) {
      total = total + by
      return -total, sum(total)
    }""",
}


class Command:
    def __init__(self, program: Path, folder: Path):
        self.program = program
        self.folder = folder
        self.environment = {**os.environ, "FUSEC_CACHE_DIR": str(folder.parent / "cache")}

    def start(self, *words, env=None, limits=None, **streams) -> subprocess.Popen:
        def apply_limits():
            for kind, value in limits.items():
                resource.setrlimit(kind, (value, value))

        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            [self.program, *words],
            cwd=self.folder,
            env={**self.environment, **(env or {})},
            preexec_fn=apply_limits if limits else None,
            text=True,
            **{**pipes, **streams},
        )

    def __call__(self, *words, status=0, text="", **options) -> subprocess.CompletedProcess:
        """Runs to the end, with `text` as the input, and checks the exit status."""
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(text)
        assert process.returncode == status, f"{stdout}{stderr}"
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def interpret(self, *words, **options) -> subprocess.CompletedProcess:
        return self("run", *words, "--device", "reference", **options)

    def new_files(self) -> set[str]:
        return {path.name for path in self.folder.iterdir()} - SPECS.keys()


@pytest.fixture
def command(fusec, tmp_path, monkeypatch):
    """The command, in a current folder that holds SPECS."""
    folder = tmp_path / "work"
    folder.mkdir()
    for name, text in SPECS.items():
        (folder / name).write_text(text + "\n")
    monkeypatch.chdir(folder)
    return Command(fusec, folder)


@pytest.fixture
def mocked(command):
    """The command, with the mock in place of the driver. test/mock/Driver.h has its settings."""
    folder = command.program.parent.parent / "test" / "mock"
    assert (folder / "libcuda.so.1").exists(), "the mock driver is not built; run scripts/test"
    search = [str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    command.environment["LD_LIBRARY_PATH"] = os.pathsep.join(search)
    return command
