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
        ("fusec tuning 2\n", "of another version than 1; tune again"),
        (HEADER + "#" * 2**24, "is larger than a tuning file may be"),
    ],
    ids=["empty", "json", "newer", "huge"],
)
def test_another_kind_of_file_is_refused(command, text, message):
    Path("tuned").write_text(text)
    assert message in command("rows.fuse", "--tuning", "tuned", status=1).stderr


def test_a_pick_that_names_no_schedule_lists_the_choices(command):
    result = command("rows.fuse", "--pick", "absent=0", status=1)
    assert re.search(r"the choices are:\n  \S+=0 to \d+", result.stderr)
