"""`python -m whyrl`, which is the same as the `whyrl` command."""

import os
import sys

if __name__ == "__main__":
    # `python -m` looks for every module in the current folder first, and that may be a stranger's run.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():  # noqa: PTH109, as pathlib is not loaded yet
        del sys.path[0]

    from whyrl.cli.app import main

    main()
