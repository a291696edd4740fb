"""The command line: what a run prints, and its exit code. The work is in `commands`."""

import io
import json
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from tedvae.cli import parser, signals


def _say(kind: str, message: Any) -> None:
    print(f"tedvae: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, signals.Stopped):
        return f"stopped by {error.signal.name}.", 128 + error.signal
    if isinstance(error, KeyboardInterrupt):
        return "interrupted.", 128 + signal.SIGINT
    if isinstance(error, ImportError):
        return f"{error}. Install tedvae with its 'cli' extra: pip install '.[cli]'", 1
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", 1
    expected = isinstance(error, ValueError | OSError | RuntimeError)
    return str(error) if expected else f"{type(error).__name__}: {error}", 1


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error is already
    options = parser.parse(arguments)
    try:
        with signals.raising(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            from tedvae.cli import commands  # it imports torch

            text, result = getattr(commands, options.command)(options)
    except (Exception, KeyboardInterrupt) as error:
        message, code = _explain(error)
        for note in getattr(error, "__notes__", []):
            message = f"{message.rstrip('.')}. {note}"
        _say("error", message)
        return code
    print(json.dumps(result, allow_nan=False) if options.json else text)
    return 0
