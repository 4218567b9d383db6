"""Pydantic's findings as plain sentences."""

from collections.abc import Collection

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from latentiv.errors import nearest


def explain(error: ValidationError, known: Collection[str] = ()) -> str:
    """Our own messages as they are, and pydantic's led by the setting's dotted name.

    An unknown setting gets the nearest of the `known` names, dotted or plain.
    """
    return " ".join(_sentence(problem, known) for problem in error.errors())


def _sentence(problem: ErrorDetails, known: Collection[str]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        typed = name if any("." in other for other in known) else problem["loc"][-1]
        return f"Unknown parameter {name!r}.{nearest(typed, known)}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    given = "" if problem["type"] == "missing" else f"; got {problem['input']!r}"
    return f"{name}: {problem['msg']}{given}."
