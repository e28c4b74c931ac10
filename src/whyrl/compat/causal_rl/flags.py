"""Parses the original program's flags with argparse, as it does, but raises InputError for a mistake."""

import argparse
from typing import NoReturn

from whyrl.config.types import parse_int
from whyrl.core.errors import InputError


class Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's message."""
        raise InputError(f"{message}. See {self.prog} --help.")

    def add_count(self, *spellings: str, help: str, default: int | None = None, minimum: int = 1) -> None:
        """Add a flag whose value is a whole number, such as 5000 or 1e6."""

        def parse(text: str) -> int:
            try:
                return parse_int(text, name="N", minimum=minimum)
            except InputError as error:
                raise argparse.ArgumentTypeError(str(error).removesuffix(".")) from None

        self.add_argument(*spellings, type=parse, default=default, metavar="N", help=help)
