"""The package's version, and the version of the file format that it writes."""

__version__ = "0.2.0"

FORMAT_VERSION = 2
