"""Times whole networks in bf16 through the backend, beside eager PyTorch and torch.compile.

Training has f32 weights under autocast, and no optimiser. It needs timm and transformers.
"""

import argparse
import gc
import importlib
import json
import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

from bench.backend.command import BUILD, positive


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench models", description=__doc__)
    add = parser.add_argument
    # fmt: off
    add("names", nargs="*", help="only these")
    add("--train", action="store_true", help="forward and backward")
    add("--strict", action="store_true", help="fusec leaves no arithmetic to PyTorch")
    add("--cuda-graphs", action="store_true", help='both compilers as with mode="reduce-overhead"')
    add("--device", choices=["cuda", "emulator", "reference"], default="cuda",
        help="the other two need no GPU, and only check reduced networks")
    add("--peers-from", type=Path, metavar="FILE",
        help="take torch.compile's figures from this earlier results.json")
    add("--no-check", action="store_true", help="do not compare with float64")
    add("--profile", action="store_true", help="put each kernel's time in results.json")
    add("-o", "--out", type=Path, default=BUILD / "bench" / "models", metavar="FOLDER",
        help="for results.json, results.md and each network's specs (default: build/bench/models)")
    add("-j", "--workers", type=positive, default=len(os.sched_getaffinity(0)), metavar="N",
        help="processes that compile side by side (default: %(default)s)")
    add("--time-limit", type=float, default=float("inf"), metavar="SECONDS",
        help="stop then, and report what is done")
    # fmt: on
    return parser


def main(words: Sequence[str]) -> int:
    parser, start = make_parser(), time.monotonic()
    arguments = parser.parse_intermixed_args(words)
    # As for the other commands: the workers are the parallelism, and they are forked.
    os.environ.update(
        OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1"
    )
    from bench.device import find_gpu
    from bench.models.networks import NETWORKS
    from bench.models.report import cells, markdown
    from bench.models.trial import Job, Measurement, Settings, work
    from bench.pool import Failure, Limits, run_all

    if unknown := [name for name in arguments.names if name not in NETWORKS]:
        parser.error(f"nothing is called {unknown[0]!r}; there are {', '.join(NETWORKS)}")
    for module in "fusec.pytorch.backend", "torch._inductor.compile_fx":
        importlib.import_module(module)
    gc.freeze()
    device, fork = find_gpu() if arguments.device == "cuda" else (arguments.device, True)
    if isinstance(device, Failure):
        parser.error(f"PyTorch finds no GPU; --device reference needs none ({device.reason})")

    run = {"version": 1, "device": device, "train": arguments.train}
    run["cuda_graphs"] = arguments.cuda_graphs
    rows: dict[str, dict[str, Measurement]] = {name: {} for name in arguments.names or NETWORKS}
    if arguments.peers_from:
        try:
            earlier = json.loads(arguments.peers_from.read_text())
            if earlier["run"] != run:
                raise ValueError(f"it is of {earlier['run']}, and this is {run}")
            for name, row in rows.items():
                if (peer := earlier["rows"].get(name, {}).get("compile")) and peer["ms"]:
                    row["compile"] = Measurement(**peer)
        except (OSError, ValueError, KeyError, TypeError) as problem:
            parser.error(f"cannot use {arguments.peers_from}: {problem}")

    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    modes = arguments.strict, arguments.cuda_graphs, not arguments.no_check, arguments.profile
    settings = Settings(arguments.train, arguments.device, *modes, out)
    # Inductor takes longest, so it starts first.
    lacking = [name for name, row in rows.items() if not row and arguments.device == "cuda"]
    jobs = [Job(name, "inductor", settings) for name in lacking]
    jobs += [Job(name, "fusec", settings) for name in rows]

    def record(job: Job, answer: dict[str, Measurement] | Failure) -> None:
        if isinstance(answer, Failure):
            program = "fusec" if job.backend == "fusec" else "compile"
            answer = {program: Measurement(failure=answer.reason)}
        rows[job.name] |= answer
        saved = {name: {p: asdict(m) for p, m in row.items()} for name, row in rows.items()}
        (out / "results.json").write_text(json.dumps({"run": run, "rows": saved}, indent=1))
        (out / "results.md").write_text(markdown(rows))

    for job in jobs:
        record(job, Failure("it did not run"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limits = Limits(arguments.time_limit - (time.monotonic() - start), preparing=900, turn=120)
    answers = run_all(work, jobs, arguments.workers, limits, fork)
    with suppress(KeyboardInterrupt), closing(answers):
        for job, answer in answers:
            record(job, answer)
            shown = (
                f"{key} {cell}" for key, cell in cells(job.name, rows[job.name]).items() if cell
            )
            print(f"[{time.monotonic() - start:.0f}s]", ", ".join(shown), flush=True)
    print(markdown(rows), f"The tables and specs are in {out}", sep="\n")
    return int(any(row["fusec"].failure for row in rows.values()))
