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

PLAIN = ["runs/a", "", "two words", "it's", 'say "x"', "$HOME", "`id`", "a;b&c|d", "50%s", "%PATH%", "café"]
PLAIN += ["back\\slash\\", "C:\\My runs\\", 'a\\"&b', "\\%x% y\\", "hidden=[64,64]", "^<>()", "-n"]
BROKEN = ["a\ntouch made", "\nfirst", "last\n\n", "\n", "-\r%s\\n'\"$(id)\t1", "a\u2028b", "bytes\udcff"]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize(
    "program", [name for name in ("sh", "bash") if os.name == "posix" and shutil.which(name)]
)
def test_a_posix_shell_reads_every_word_back_from_one_line(program, encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))

    line = shell.join(["printf", "%s\\0", *PLAIN, *BROKEN])

    assert len(line.splitlines()) == 1
    printed = subprocess.run([program], input=line.encode(encoding), capture_output=True, check=True).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == PLAIN + BROKEN


def through_cmd(line):
    """What the Command Prompt hands on. Outside quotes it drops a caret, and acts on & | < > ( )."""
    assert not re.search(r"%\w+%", line)
    pieces = line.split('"')
    assert not any(re.search(r"(?<!\^)[&|<>()]", piece) for piece in pieces[::2])
    return '"'.join(piece if at % 2 else re.sub(r"\^(.)", r"\1", piece) for at, piece in enumerate(pieces))


def through_c_runtime(line):
    """The arguments, by Microsoft's "Parsing C command-line arguments"."""
    words, quoted, at = [""], False, 0
    while at < len(line):
        if found := re.match(r'(\\*)"', line[at:]):
            pairs, escaped = divmod(len(found[1]), 2)
            at += found.end()
            doubled = not escaped and quoted and line[at : at + 1] == '"'
            words[-1] += "\\" * pairs + ('"' if escaped or doubled else "")
            quoted, at = quoted if escaped or doubled else not quoted, at + doubled
        elif line[at] == " " and not quoted:
            words, at = [*words, ""], at + 1
        else:
            words[-1], at = words[-1] + line[at], at + 1
    return words


def test_windows_reads_every_word_back(monkeypatch):
    assert through_c_runtime(subprocess.list2cmdline(PLAIN)) == PLAIN
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line, usual = shell.join(PLAIN), shell.join(["whyrl", "resume", "runs\\ppo-1", "C:\\My runs\\a"])
        with pytest.raises(InputError, match="cannot hold"):
            shell.quote("a\ndel b")

    assert through_c_runtime(through_cmd(line)) == PLAIN
    assert usual == 'whyrl resume runs\\ppo-1 "C:\\My runs\\a"'
