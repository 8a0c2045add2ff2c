"""Expressions in CEL. The library takes a second to load, so only a fleet that has one pays for it."""

import contextlib
import itertools
import logging
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

_MOST_CALLS = 1_000_000  # of functions, for one answer. Nested macros can ask for any number.
_lock = threading.Lock()  # the library shares one parser, and a program keeps state while it runs


class Undecided(Exception):
    """The expression gives neither true nor false. Its text never quotes the data."""


def checked(expression: str) -> str:
    """Raises `ValueError` unless the expression parses."""
    with _lock:
        _program(expression)
    return expression


def holds(expression: str, variables: Mapping[str, Any]) -> bool:
    from celpy.adapter import json_to_cel
    from celpy.celtypes import BoolType

    with _lock:
        used = {name: json_to_cel(value) for name, value in variables.items() if name in expression}
        try:
            program = _program(expression)
            with _limited():
                result = program.evaluate(used)
        except _TooCostly:
            raise Undecided("it takes too many steps") from None
        except Exception:  # not only its own errors get out, and all of them quote the data
            raise Undecided("it names a field or function that is not there") from None
    if not isinstance(result, BoolType | bool):
        raise Undecided("it gives neither true nor false")
    return bool(result)


class _TooCostly(BaseException):
    """Not an `Exception`, which the library would take for a value."""


@contextlib.contextmanager
def _limited() -> Iterator[None]:
    """The library has no limit on cost, and the lock would make one tenant's expression stop all others."""
    calls, before = itertools.count(), sys.getprofile()

    def count(_frame: object, event: str, _argument: object) -> None:
        if event == "call" and next(calls) > _MOST_CALLS:
            raise _TooCostly

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(before)


@lru_cache(maxsize=1024)
def _program(expression: str) -> Any:
    import celpy

    logging.getLogger("celpy").setLevel(logging.CRITICAL)  # it would log the data
    environment = celpy.Environment()
    try:
        return environment.program(environment.compile(expression))
    except celpy.celparser.CELParseError as error:
        place = f" at line {error.line}, column {error.column}" if error.line else ""
        raise ValueError(f"this is not CEL{place}; write an expression such as status.phase == 'Ready'") from None
