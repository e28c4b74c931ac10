"""Printed commands give a program exactly the words that they were made from."""

import io
import os
import re
import shutil
import subprocess
import sys

import pytest

from whyrl.core.errors import InputError
from whyrl.system import shell

PRINTABLE = [
    "runs/a",
    "",
    "two words",
    "it's",
    'say "x"',
    "$HOME",
    "`id`",
    "a;b&c|d",
    "50%s",
    "%PATH%",
    "café",
]
PRINTABLE += ["back\\slash\\", "C:\\My runs\\", 'a\\"&b', "\\%x% y\\", "hidden=[64,64]", "^<>()", "-n"]
UNPRINTABLE = ["a\ntouch made", "\nfirst", "last\n\n", "\n", "-\r%s\\n'\"$(id)\t1", "a\u2028b", "bytes\udcff"]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize(
    "program", [name for name in ("sh", "bash") if os.name == "posix" and shutil.which(name)]
)
def test_a_posix_shell_reads_every_word_back_from_one_line(program, encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))

    line = shell.join(["printf", "%s\\0", *PRINTABLE, *UNPRINTABLE])

    assert len(line.splitlines()) == 1
    printed = subprocess.run([program], input=line.encode(encoding), capture_output=True, check=True).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == PRINTABLE + UNPRINTABLE


def through_cmd(line):
    """Return what cmd.exe passes on. Outside quotes it drops a caret, and acts on & | < > ( )."""
    assert not re.search(r"%\w+%", line)
    pieces = line.split('"')
    assert not any(re.search(r"(?<!\^)[&|<>()]", piece) for piece in pieces[::2])
    return '"'.join(
        piece if index % 2 else re.sub(r"\^(.)", r"\1", piece) for index, piece in enumerate(pieces)
    )


def through_c_runtime(line):
    """Return the arguments, following Microsoft's "Parsing C command-line arguments"."""
    words, quoted, index = [""], False, 0
    while index < len(line):
        if match := re.match(r'(\\*)"', line[index:]):
            pairs, escaped = divmod(len(match[1]), 2)
            index += match.end()
            doubled = not escaped and quoted and line[index : index + 1] == '"'
            words[-1] += "\\" * pairs + ('"' if escaped or doubled else "")
            quoted, index = quoted if escaped or doubled else not quoted, index + doubled
        elif line[index] == " " and not quoted:
            words, index = [*words, ""], index + 1
        else:
            words[-1], index = words[-1] + line[index], index + 1
    return words


def test_windows_reads_every_word_back(monkeypatch):
    assert through_c_runtime(subprocess.list2cmdline(PRINTABLE)) == PRINTABLE
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line, usual = shell.join(PRINTABLE), shell.join(["whyrl", "resume", "runs\\ppo-1", "C:\\My runs\\a"])
        with pytest.raises(InputError, match="cannot hold"):
            shell.quote("a\ndel b")

    assert through_c_runtime(through_cmd(line)) == PRINTABLE
    assert usual == 'whyrl resume runs\\ppo-1 "C:\\My runs\\a"'
