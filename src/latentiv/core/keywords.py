"""A misspelt keyword argument is an `InputError` that names the nearest one."""

from collections.abc import Callable, Collection, Iterable
from functools import wraps
from inspect import signature

from latentiv.errors import InputError, nearest


class KeywordError(InputError, TypeError):
    """An unknown keyword: a user's mistake, and the `TypeError` that Python would raise."""


def refuse_unknown(keywords: Iterable[str], known: Collection[str], callee: str) -> None:
    for keyword in keywords:
        if keyword not in known:
            raise KeywordError(
                f"{callee} has no argument {keyword!r}.{nearest(keyword, known)} "
                f"It takes {', '.join(known)}."
            )


def suggesting[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    known = [name for name in signature(method).parameters if name != "self"]
    callee = method.__qualname__.removesuffix(".__init__")

    @wraps(method)
    def checked(*args: P.args, **keywords: P.kwargs) -> R:
        refuse_unknown(keywords, known, callee)
        return method(*args, **keywords)

    return checked
