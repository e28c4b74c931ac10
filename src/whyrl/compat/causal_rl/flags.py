"""Their flags are read with argparse, as they were there, but a mistake gets one of our messages."""

import argparse
from typing import NoReturn

from whyrl.core.errors import InputError, short_repr


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def count(text: str, *, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"should be a whole number from {least} up, not {short_repr(text)}")
    return int(text)
