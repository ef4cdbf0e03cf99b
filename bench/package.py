"""Times the Python package on the GPU. The package must be installed, or on PYTHONPATH."""

import argparse
import importlib
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import torch

import fusec
from bench import shipped
from bench.accuracy import PRECISIONS, pytorch_at, relative_error
from bench.case import Case
from bench.chains import CHAINS, ROOT, select
from bench.device import find_gpu
from bench.host_time import wall_ms
from bench.peers import compile_module
from bench.pool import Failure, Limits, Turn, run_all
from bench.timing import Work, captured, median_ms
from fusec.pytorch.plans import make_plan

MODELS = ["densenet121", "mobilenet_v2", "resnet18"]
BATCH = 32


def time_calls(caller: str, precision: str, turn: Turn) -> str:
    call: Callable[..., object]
    if caller == "torch.compile":
        call = torch.compile(lambda a, x, y: a * x + y, backend="fusec")
    elif caller == "jax.jit":
        # Without fusec: what any step on XLA's stream costs.
        call = importlib.import_module("jax").jit(lambda a, x, y: a * x + y, static_argnums=0)
    else:
        call = fusec.compile("kernel axpy(a: f32, x: f32[N], y: f32[N]) { return a * x + y }")
    if caller.startswith("torch"):
        x = torch.ones(1024, device="cuda")
    else:
        library = importlib.import_module("cupy" if caller == "cupy" else "jax.numpy")
        x = library.ones(1024, "float32")
    call(2, x, x)
    with turn():
        return f"{1000 * wall_ms(partial(call, 2, x, x), 300)[0]:.1f} µs"


def time_chain(name: str, precision: str, turn: Turn) -> str:
    case = Case(CHAINS[name], PRECISIONS[precision], "cuda")
    invocation = case.invocation(Path(), Path())
    options = {"kernel": invocation.spec.kernel, "precision": case.precision.mode}
    kernel = fusec.Kernel(invocation.spec.text, options, invocation.defines)
    make_plan(kernel, [(tuple(x.shape), x.dtype, x.device) for x in case.tensors])
    works: list[Work] = [
        partial(kernel, *case.tensors),
        compile_module(case.model, case.inputs, "fusec", options={"strict": True}),
    ]
    with turn():
        case.randomise()
        for work in works:
            work()
        # The GPU's clock falls under load, so each is timed both first and last.
        times = [median_ms(work) for work in [*works, *reversed(works)]]
    spec, backend = (times[0] + times[3]) / 2, (times[1] + times[2]) / 2
    verdict = "" if backend <= max(1.05 * spec, spec + 0.03) else ": slower"
    return f"spec {spec:.3f} ms, backend {backend:.3f} ms{verdict}"


def time_model(name: str, precision: str, turn: Turn, backend: str) -> str:
    torch.backends.cudnn.benchmark = True
    model = importlib.import_module("torchvision").models.get_model(name)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            norm.bias.normal_(0, 0.5)
    with turn():
        x = torch.randn(BATCH, 3, 224, 224, device="cuda")
        # Without statistics of real activations, an untrained network's results vanish.
        model.cuda().train()(x)
        torch.cuda.synchronize()
    model.eval()
    settings = {"options": {"strict": True}} if backend == "fusec" else {}
    call = (
        partial(model, x) if backend == "eager" else compile_module(model, [x], backend, **settings)
    )
    with turn():
        result = call()
        whole = wall_ms(call, 10)[1]
        replayed = median_ms(captured(call))
        error = relative_error(result, model.double()(x.double()))
    return f"{whole:.2f} ms, as a graph {replayed:.2f} ms, error {error:.1e}"


Timer = Callable[[str, str, Turn], str]
TIMERS: dict[str, Timer] = {
    "host time": time_calls,
    "chain": time_chain,
    **shipped.TIMERS,
    **{name: partial(time_model, backend=name) for name in ["inductor", "fusec", "eager"]},
}


def work(job: tuple[str, str, str], turn: Turn) -> str:
    timer, name, precision = job
    torch.compiler.reset()
    torch.manual_seed(0)
    try:
        with pytorch_at(PRECISIONS[precision], "cuda"):
            return TIMERS[timer](name, precision, turn)
    finally:
        torch.compiler.reset()
        torch.cuda.empty_cache()


def jobs_for(word: str, precision: str) -> Iterator[tuple[str, str, str]]:
    if word == "calls":
        for caller in ["torch", "torch.compile", "cupy", "jax", "jax.jit"]:
            if importlib.util.find_spec(caller.partition(".")[0]):
                yield "host time", caller, precision
    elif word == "shipped":
        yield from ((timer, "resnet18 at batch 1", precision) for timer in shipped.TIMERS)
    elif word in ("models", *MODELS):
        for name in MODELS if word == "models" else [word]:
            yield from ((backend, name, precision) for backend in ["inductor", "fusec", "eager"])
    else:
        yield from (("chain", chain.name, precision) for chain in select([word]))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.package", description=__doc__)
    parser.add_argument("what", nargs="+", help="calls, shipped, models, a model's name, or chains")
    parser.add_argument("-p", "--precision", choices=["f32", "tf32"], default="tf32")
    parser.add_argument(
        "-j", "--workers", type=int, default=max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to give up")
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        default=ROOT / "build" / "bench" / "package.txt",
        metavar="FILE",
        help="each row is appended to it as it finishes (default: build/bench/package.txt)",
    )
    arguments = parser.parse_args()
    try:
        jobs = [job for word in arguments.what for job in jobs_for(word, arguments.precision)]
    except ValueError as error:
        parser.error(str(error))
    if arguments.workers < 1:
        parser.error("--workers takes a positive number")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start, done = time.monotonic(), 0
    # Importing takes longer than preparing a chain, so it is done once for all workers.
    importlib.import_module("torch._dynamo")
    gpu, fork = find_gpu()
    if isinstance(gpu, Failure):
        parser.error(f"this needs a GPU: {gpu.reason}")

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with arguments.out.open("a") as saved:

        def say(line: str) -> None:
            for file in (saved, sys.stdout):
                print(f"[{time.monotonic() - start:.0f}s] {line}", file=file, flush=True)

        workers = f"{arguments.workers} {'forked' if fork else 'spawned'} workers"
        say(f"{gpu}, PyTorch {torch.__version__}, {arguments.precision}, {workers}")
        answers = run_all(work, jobs, arguments.workers, Limits(arguments.seconds), fork)
        with suppress(KeyboardInterrupt), closing(answers):
            for (timer, name, _), answer in answers:
                done += not isinstance(answer, Failure)
                say(f"{name} ({timer}): {answer}")
        say(f"{done} of {len(jobs)} were measured")
    return done < len(jobs)


if __name__ == "__main__":
    sys.exit(main())
