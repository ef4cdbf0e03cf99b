"""Checks and times torch.compile(backend="fusec") beside eager PyTorch and Inductor."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from bench.results import PEAK_FLOPS, Results
from bench.sweep import draw_layers

if TYPE_CHECKING:
    from bench.backend.block import Problem

PEERS = ["eager", "compile", "library"]
BUILD = Path(__file__).resolve().parents[2] / "build"


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...


Item = TypeVar("Item", bound=Named)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text}, expected a positive number")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    # fmt: off
    add("names", nargs="*",
        help="only these: a group, a part of a name, its leading number, or a range like 1-9")
    add("--skip", nargs="+", default=[], metavar="NAME", help="leave these out")
    add("--count", type=positive, default=220 if command == "sweep" else None, metavar="N",
        help="how many to draw (default: 220)" if command == "sweep" else "only the first N")
    add("--train", action="store_true", help="forward and backward")
    add("-o", "--out", type=Path, default=BUILD / "bench" / command, metavar="FOLDER",
        help=f"for results.json and results.md (default: build/bench/{command})")
    add("--device", choices=["cuda", "emulator", "reference"], default="cuda",
        help="the other two need no GPU, and only check; all but a folder's sizes are reduced")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; may be empty")
    add("--peers-from", type=Path, metavar="FILE",
        help="time only fusec, wherever this earlier results.json has the peers' times")
    add("--no-check", action="store_true", help="do not compare with float64")
    add("--profile", action="store_true", help="also time each kernel of fusec's call")
    add("--list", action="store_true", help="only load each on the meta device, and give its size")
    add("-j", "--workers", type=positive, default=len(os.sched_getaffinity(0)), metavar="N",
        help="processes that compile side by side (default: %(default)s)")
    add("--time-limit", type=float, default=float("inf"), metavar="SECONDS",
        help="stop then, and report what is done")
    add("--hang-limit", type=float, default=20 if command == "sweep" else 120,
        metavar="SECONDS",
        help="how long one of them may hold the GPU (default: %(default)s)")
    # fmt: on


def make_parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m bench {command}", description=__doc__)
    add = parser.add_argument
    # fmt: off
    if command == "sweep":
        add("--seed", type=int, default=0, help="it fixes the layers (default: 0)")
        add("--write-specs", type=Path, metavar="FOLDER",
            help="only write each layer there as a spec, at full size")
    if command == "folder":
        add("folder", type=Path, help="of files that offer Model, get_init_inputs and get_inputs")
        add("-p", "--precision", choices=PEAK_FLOPS, default="tf32", help="default: tf32")
        add("--eval", action="store_true", help="call eval(), so norms use running statistics")
    # fmt: on
    add_common_arguments(parser, command)
    return parser


def matches(item: Named, word: str) -> bool:
    if numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", word):
        leading = re.match(r"\d+", item.name)
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        return leading is not None and first <= int(leading[0]) <= last
    return word == item.group or word.lower() in item.name.lower()


def select(items: Sequence[Item], names: Sequence[str], skipped: Sequence[str]) -> list[Item]:
    for word in names:
        if not any(matches(item, word) for item in items):
            raise ValueError(f"nothing is called {word!r}; --list gives the names")
    chosen = [
        item
        for item in items
        if (not names or any(matches(item, word) for word in names))
        and not any(matches(item, word) for word in skipped)
    ]
    if not chosen:
        raise ValueError("there is nothing to run")
    return chosen


def write_specs(arguments: argparse.Namespace) -> None:
    layers = select(draw_layers(arguments.seed, arguments.count), arguments.names, arguments.skip)
    arguments.write_specs.mkdir(parents=True, exist_ok=True)
    for layer in layers:
        (arguments.write_specs / f"{layer.name}.fuse").write_text(layer.spec())
    print(f"{len(layers)} specs are in {arguments.write_specs}")


def find_problems(command: str, arguments: argparse.Namespace) -> Sequence["Problem"]:
    from bench.backend import problems, workloads

    reduced = arguments.device != "cuda"
    if command == "sweep":
        layers = draw_layers(arguments.seed, arguments.count, reduced)
        return [problems.Drawn.of(layer) for layer in layers]
    if command == "folder":
        paths = problems.model_files(arguments.folder)
        return [problems.ModelFile(path, arguments.precision, arguments.eval) for path in paths]
    return workloads.choose(arguments.train, reduced)


def main(command: str, words: Sequence[str]) -> int:
    parser = make_parser(command)
    arguments = parser.parse_intermixed_args(words)
    # The workers are the parallelism; pools inside each would only fight over the cores. With
    # NVML, an import that asks whether there is a GPU does not spoil CUDA for forked workers.
    os.environ.update(
        OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1"
    )
    try:
        if command == "sweep" and arguments.write_specs:
            write_specs(arguments)
            return 0
        earlier = arguments.peers_from and Results.load(arguments.peers_from)
        problems = select(find_problems(command, arguments), arguments.names, arguments.skip)
        from bench.backend.run import Run

        run = Run(problems[: arguments.count], arguments, earlier)
        if arguments.list:
            return run.list_sizes()
        run.find_device()
        arguments.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as problem:
        parser.error(str(problem))
    return run.measure()
