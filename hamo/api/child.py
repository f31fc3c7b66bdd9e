"""The other end of `process.py`. It reads a request from the file that it is handed, and leaves the answer there."""

import json
import os
import signal
import sys
import threading
from typing import Any

from hamo.core import errors


def _run(sweep: Any, overrides: list[str], out: str) -> str:
    from rich.console import Console

    from hamo.api.documents import as_file
    from hamo.sweep.study import expand_study, make_ready

    with as_file(sweep, overrides) as file:
        ready = make_ready(study := expand_study(file, overrides))

    from hamo.sweep.run import run_study

    streams = (Console(file=stream, highlight=False, markup=False, emoji=False) for stream in (sys.stdout, sys.stderr))
    run_study(study, ready, out, *streams)
    return study.name


def _plan(sweep: Any, overrides: list[str], out: str) -> dict[str, Any]:
    from hamo.api.documents import as_file
    from hamo.sweep.plan import make_plan
    from hamo.sweep.study import expand_study

    with as_file(sweep, overrides) as file:
        return make_plan(expand_study(file, overrides), out)


def _export(**arguments: Any) -> str:
    from hamo.sweep.export import export_stage

    return str(export_stage(**arguments))


def _answer(command: str, request: dict[str, Any]) -> dict[str, Any]:
    commands: dict[str, Any] = {"run": _run, "plan": _plan, "export": _export}
    try:
        return {"value": commands[command](**request)}
    except (errors.HamoError, OSError) as error:
        failure = errors.explained(error) if isinstance(error, OSError) else error
        kind = next(kind for kind in type(failure).__mro__ if kind.__module__ == errors.__name__)
        return {"error": kind.__name__, "message": str(failure)}


def _end_with_caller() -> None:
    """The caller never writes to this pipe, so a read returns when the caller has died."""
    os.read(0, 1)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    threading.Thread(target=_end_with_caller, daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "r+b") as exchange:
        try:
            answer = json.dumps(_answer(*json.load(exchange)))
        except KeyboardInterrupt:
            sys.exit(1)
        exchange.seek(0)
        exchange.write(answer.encode())
        exchange.truncate()


if __name__ == "__main__":
    main()
