"""A tuning file picks among the legal schedules, and whatever else it holds is reported."""

import re
from pathlib import Path

import pytest

HEADER = "fusec tuning 1\n"
KERNEL = "kernel rows sm_90 f32 x:f32[40,300] out:f32[40]\n"


class Tuning:
    """An entry that picks the second schedule of rows.fuse, and the code with and without it."""

    def __init__(self, command):
        self.command = command
        listing = command("tune", "rows.fuse", "-o", "tuned", "--candidates", "2").stdout
        self.group = re.search(r"(\S+) has \d+ schedules", listing)[1]
        schedule = re.search(r"^ +1 +[\d.]+  (.*)  \(", listing, re.MULTILINE)[1]
        self.choice = f"  group {self.group} 0.5 ms {schedule}\n"
        self.default = command("rows.fuse").stdout
        self.tuned = command("rows.fuse", "--pick", f"{self.group}=1").stdout
        assert self.tuned != self.default

    def compile(self, text, *words):
        Path("tuned").write_text(text)
        result = self.command("rows.fuse", "--tuning", "tuned", *words)
        return result.stdout, result.stderr


@pytest.fixture
def tuning(mocked):
    return Tuning(mocked)


def test_an_entry_is_followed_however_the_file_was_saved(tuning):
    text = HEADER + "# A comment.\n\n" + KERNEL + tuning.choice
    crlf, cr = text.replace("\n", "\r\n"), text.replace("\n", "\r")
    for saved in (text, "\ufeff" + crlf, cr, text.rstrip()):
        assert tuning.compile(saved) == (tuning.tuned, "")


def test_stale_entries_are_reported_and_skipped(tuning):
    stale = {
        "tuned for other sizes or options": KERNEL.replace("300", "301") + tuning.choice,
        "there is no entry for 'rows ": KERNEL.replace("rows", "other") + tuning.choice,
        "which is not a legal one": KERNEL + tuning.choice.replace(" by 1", " by 7"),
        "'gone', which is no group": KERNEL + tuning.choice.replace(tuning.group, "gone", 1),
    }
    for message, entry in stale.items():
        code, warnings = tuning.compile(HEADER + entry)
        assert code == tuning.default
        assert re.fullmatch(f"fusec: warning: tuned: .*{message}.*\n", warnings)


TILE = "register [d1 2 by 1, d0 2 by 8, d1 16 by 8] depth [d2 4 by 1, d2 2 by 4]"
THREADS = "lane [d1 4 by 2, d0 8 by 1] warp [d0 4 by 16] serial [d2 rest by 8]"
STAGED = f"{TILE} {THREADS} grid [d1 rest by 128, d0 rest by 64]"
# 512 threads have 128 registers each, and one instruction's sums would take them all.
WIDE = (
    "register [d1 2 by 1, d0 2 by 8, d1 32 by 8] depth [d2 4 by 1, d2 2 by 4]"
    " lane [d1 4 by 2, d0 8 by 1] warp [d0 4 by 16, d0 4 by 64] serial [d2 rest by 8]"
    " grid [d1 rest by 256, d0 rest by 256]"
)
# 1,024 threads have 64 registers each, and hold 128 elements.
SPILLING = (
    "register [d1 128 by 8] lane [d1 8 by 1, d0 4 by 1] warp [d0 32 by 4] grid [d0 rest by 128]"
)
SPREAD = "lane [d1 32 by 1] grid [d1 rest by 32, d0 rest by 1]"


@pytest.mark.parametrize(
    ("rows", "body", "schedule", "reason"),
    [
        (512, "linear(x, x)", f"staged columns 128 residency 1 {STAGED}", None),
        (512, "linear(x, x)", f"staged columns 256 {WIDE}", "does not fit the GPU"),
        (2**10, "softmax(x, dim=1)", f"direct {SPILLING}", None),
        (2**10, "sum(x, dim=1)", f"cut 0 direct {SPREAD}", None),
        (2**20, "sum(x, dim=1)", f"cut 0 direct {SPREAD}", "take too much memory"),
        (2**27, "relu(x)", "direct lane [d0 32 by 1] grid [d0 rest by 32]", "does not fit the GPU"),
    ],
)
def test_a_schedule_that_could_not_run_is_skipped(command, rows, body, schedule, reason):
    warnings = compile_with(command, rows, body, schedule).stderr
    assert reason in warnings if reason else not warnings


def test_more_resident_blocks_than_fit_become_as_many_as_do(command):
    done = compile_with(command, 512, "linear(x, x)", f"staged columns 128 residency 12 {STAGED}")
    assert not done.stderr
    # Each of a block's 128 threads has 64 sums, of a multiprocessor's 65,536 registers.
    assert 1 < int(re.search(r"__launch_bounds__\(\w+, (\d+)\)", done.stdout)[1]) < 8


def compile_with(command, rows, body, schedule):
    Path("k.fuse").write_text(f"kernel k(x: f32[{rows}, 1024]) {{ return {body} }}")
    Path("tuned").write_text(HEADER)
    words = ["k.fuse", "--precision", "tf32"]
    grouped = command(*words, "--emit", "mlir", "--stop-after", "group").stdout
    group = re.search(r'fuse.group "(\w+)"', grouped)[1]
    key = re.search(r"no entry for '(.*?)'", command(*words, "--tuning", "tuned").stderr)[1]
    Path("tuned").write_text(f"{HEADER}kernel {key}\ngroup {group} 1 ms {schedule}\n")
    return command(*words, "--tuning", "tuned")


def test_damaged_lines_are_reported_and_skipped(tuning):
    warning = "fusec: warning: tuned:{}: skipping a damaged line\n".format
    for line in ("\0\0\0\n", "group a 1 ms x\n", "kernel\n"):
        assert tuning.compile(HEADER + line + KERNEL + tuning.choice) == (tuning.tuned, warning(2))
    for time in ("fast", "inf", "nan", "-1", "1e300"):
        text = HEADER + KERNEL + f"group a {time} ms x\n" + tuning.choice
        assert tuning.compile(text) == (tuning.tuned, warning(3))
    # The choice may belong to another kernel, whose line this was.
    text = HEADER + KERNEL + "kerne! other\n" + tuning.choice
    assert tuning.compile(text) == (tuning.default, warning(3) + warning(4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a tuning file"),
        ("{}\n", "is not a tuning file"),
        ("fusec tuning 0\n", "is not a tuning file"),
        ("fusec tuning x\n", "is not a tuning file"),
        ("fusec tuning 3\n", "of a later version than 2; tune again"),
        (HEADER + "#" * 2**24, "is larger than a tuning file may be"),
    ],
    ids=["empty", "json", "zero", "word", "newer", "huge"],
)
def test_another_kind_of_file_is_refused(command, text, message):
    Path("tuned").write_text(text)
    assert message in command("rows.fuse", "--tuning", "tuned", status=1).stderr


def test_a_pick_that_names_no_schedule_lists_the_choices(command):
    result = command("rows.fuse", "--pick", "absent=0", status=1)
    assert re.search(r"the choices are:\n  \S+=0 to \d+", result.stderr)
