"""Runs programs with `fusec run --check`, and says how each failed."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recipe import Program

STATUS = re.compile(r"^exit status (\d+)$")
EXCESS = re.compile(r"error (\S+?)(?: of [a-z ]+)?, more than (\S+);")


@dataclass(frozen=True)
class Fault:
    output: str

    @property
    def kind(self) -> str:
        """The same for faults that are likely to have one cause."""
        if "the check against float64 failed" in self.output:
            if "in NaN or infinity" in self.output:
                return "other NaNs"
            near = all(float(e) < 8 * float(bound) for e, bound in EXCESS.findall(self.output))
            return "an error a little above its bound" if near else "a wrong result"
        lines = self.output.splitlines() or [""]
        line = next((line for line in lines if re.search("error|ERROR|Assertion", line)), lines[-1])
        line = re.sub(
            r"^\S*\.fuse:|fusec: (internal )?error(, which is a bug in fusec)?: ", "", line
        )
        return re.sub(r"\w*\d\w*|\w+_kernel", "#", line)[:160]


class Runner:
    """One thread's `fusec-batch`, which keeps its CUDA context from one program to the next."""

    def __init__(self, program: Path, options: Sequence[str], patience: float) -> None:
        self.program, self.options, self.patience = program, options, patience
        self.process: subprocess.Popen[str] | None = None

    def arguments(self, program: Program, path: Path) -> list[str]:
        return ["run", str(path), *program.options, *self.options, "--check"]

    def run(self, program: Program, path: Path) -> Fault | None:
        path.write_text(program.spec)
        process = self.process = self.process or subprocess.Popen(
            [self.program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
        watchdog = threading.Timer(self.patience, self.kill)
        watchdog.start()
        lines, status = [], None
        with suppress(BrokenPipeError):
            print(*self.arguments(program, path), sep="\t", file=process.stdin, flush=True)
        for line in process.stdout:
            if status := STATUS.match(line):
                break
            lines.append(line)
        if watchdog.finished.is_set() or (not status and process.wait() == -signal.SIGKILL):
            lines = [f"error: it had not finished after {self.patience:g} s\n", *lines]
        elif not status:
            lines.append(f"it ended with status {process.returncode}\n")
        watchdog.cancel()
        if status and status[1] == "0" and "check passed\n" in lines:
            return None
        # A fault on the GPU spoils the whole process.
        self.close()
        return Fault("".join(lines))

    def kill(self) -> None:
        """From any thread. The group holds the compilers that the process started."""
        if (process := self.process) and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        if process := self.process:
            self.process = None
            with suppress(BrokenPipeError):
                process.communicate()
