"""Runs a program, and all that it starts, with one more folder at the front of Python's path."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn


def launch(module: str, replaced: str, folder: Path) -> NoReturn:
    """Become the script, module or command that the command line names."""
    command = sys.argv[1:]
    if not command or command[0] in ("-h", "--help"):
        print(
            f"usage: python -m {module} SCRIPT|-m MODULE|COMMAND [ARGS]\n\n"
            f"example: python -m {module} script.py\n\n"
            f"Runs it, and its child processes, with {module} in place of {replaced}.",
            file=sys.stdout if command else sys.stderr,
        )
        sys.exit(0 if command else 2)
    first = command[0]
    if first.startswith("-") or first.endswith(".py"):
        command.insert(0, sys.executable)
    elif found := shutil.which(first) or shutil.which(first, path=Path(sys.executable).parent):
        command[0] = found
    elif os.path.exists(first):
        command.insert(0, sys.executable)
    else:
        sys.exit(f"error: {first} is neither a file nor a command")
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    try:
        os.execve(command[0], command, os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
    except OSError as error:
        sys.exit(f"error: cannot run {first}: {error.strerror}")
