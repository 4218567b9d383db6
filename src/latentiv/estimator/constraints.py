"""Linear constraints as users write them, such as `dose + 2 * heat <= 3`. Nothing is evaluated."""

import math
import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from textwrap import shorten
from typing import NamedTuple, NoReturn

from latentiv.errors import InputError, nearest
from latentiv.inputs.frames import quoted

type Form = dict[str | None, float]  # the coefficient of each name, and the constant under None

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SIGN = re.compile(r"<=|>=|==|!=|[-+*/()<>=≤≥−×]")
_QUOTED = re.compile(r"""([`'"])(.+?)\1""")
_WORD = re.compile(r"\w+(\[.*?\])?|.")
_USUAL_SIGNS = {"≤": "<=", "≥": ">=", "=": "==", "−": "-", "×": "*"}
_RELATIONS = ("<=", ">=", "==")


class Constraint(NamedTuple):
    """Σ coefficient · name ≤ `limit`, or = `limit`."""

    text: str
    coefficients: dict[str, float]
    limit: float
    is_equality: bool


def parse_constraint(text: str, names: Collection[str]) -> list[Constraint]:
    """One constraint for each relation in the text, so two for `1 <= dose <= 3`."""
    if not isinstance(text, str):
        raise InputError(f'A constraint is text, such as "dose + heat <= 3"; got {text!r}.')
    parser = _Parser(text, names)
    try:
        return parser.constraints()
    except RecursionError:
        parser.refuse("its signs or brackets are nested too deeply.")


class _Token(NamedTuple):
    """A number or a name has a `form`, and a sign has none."""

    text: str
    form: Form | None = None


class _Parser:
    """Recursive descent through sums, products and factors."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self.text, self.names = text, names
        self.tokens = [*self._tokens(), _Token("")][::-1]

    def refuse(self, problem: str) -> NoReturn:
        shown = shorten(self.text, 200, placeholder=" …")
        raise InputError(f"Cannot use the constraint {shown!r}: {problem}") from None

    def constraints(self) -> list[Constraint]:
        sides, relations = [self._sum()], []
        while relation := self._take(*_RELATIONS):
            relations.append(relation)
            sides.append(self._sum())
        if not relations or len(self.tokens) > 1:
            self._expected("<=, >= or ==")
        found = []
        for (left, right), relation in zip(pairwise(sides), relations, strict=True):
            excess = _added(right, left, -1) if relation == ">=" else _added(left, right, -1)
            if not all(map(math.isfinite, excess.values())):
                self.refuse("a number in it is too large.")
            coefficients = {name: value for name, value in excess.items() if name is not None}
            if not coefficients:
                self.refuse(
                    "it names no instrument. Put a name that looks like a number in quotes."
                )
            found.append(
                Constraint(self.text, coefficients, -excess.get(None, 0), relation == "==")
            )
        return found

    def _sum(self) -> Form:
        total = self._product()
        while sign := self._take("+", "-"):
            total = _added(total, self._product(), 1 if sign == "+" else -1)
        return total

    def _product(self) -> Form:
        product = self._factor()
        while True:
            following = self.tokens[-1]
            is_name = following.form is not None and None not in following.form
            is_implied = _is_constant(product) and (is_name or following.text == "(")  # 2 dose
            if not (sign := "*" if is_implied else self._take("*", "/")):
                return product
            factor = self._factor()
            if sign == "*" and _is_constant(product):
                product, factor = factor, product
            if not _is_constant(factor):
                self.refuse("it is not linear. Multiply and divide by numbers only.")
            if sign == "/" and factor[None] == 0:
                self.refuse("it divides by zero.")
            product = _added({}, product, factor[None] if sign == "*" else 1 / factor[None])

    def _factor(self) -> Form:
        if sign := self._take("+", "-"):
            return _added({}, self._factor(), 1 if sign == "+" else -1)
        if self._take("("):
            inner = self._sum()
            if not self._take(")"):
                self._expected("a closing bracket")
            return inner
        if (form := self.tokens[-1].form) is None:
            self._expected("a number or an instrument")
        self.tokens.pop()
        return form

    def _take(self, *signs: str) -> str | None:
        text, form = self.tokens[-1]
        return self.tokens.pop().text if form is None and text in signs else None

    def _expected(self, wanted: str) -> NoReturn:
        found = self.tokens[-1].text
        self.refuse(f"it needs {wanted} {f'where it has {found!r}' if found else 'at its end'}.")

    def _tokens(self) -> Iterator[_Token]:
        rest = self.text.strip()
        while rest:
            token = self._first_token(rest)
            rest = rest[len(token.text) :].lstrip()
            yield token._replace(text=_USUAL_SIGNS.get(token.text, token.text))

    def _first_token(self, rest: str) -> _Token:
        """The longest reading wins, so a name may hold spaces, signs and digits."""
        readings = [
            _Token(name, {name: 1.0}) for name in self.names if name and _begins_with(rest, name)
        ]
        if number := _NUMBER.match(rest):
            readings.insert(0, _Token(number[0], {None: float(number[0])}))
        if sign := _SIGN.match(rest):
            readings.insert(0, _Token(sign[0]))
        if (in_quotes := _QUOTED.match(rest)) and in_quotes[2] in self.names:
            readings.append(_Token(in_quotes[0], {in_quotes[2]: 1.0}))
        if readings:
            return max(readings, key=lambda token: len(token.text))
        word = in_quotes[2] if in_quotes else next(_WORD.finditer(rest))[0]
        self.refuse(unknown_name(word, self.names))


def unknown_name(word: str, names: Collection[str]) -> str:
    return (
        f"{word!r} is none of the model's numbers or levels, which are {quoted(names)}."
        f"{nearest(word, names)}"
    )


def _begins_with(text: str, name: str) -> bool:
    """As a whole word: `doses` does not begin with the name `dose`."""
    return text.startswith(name) and not re.fullmatch(r"\w\w", text[len(name) - 1 : len(name) + 1])


def _is_constant(form: Form) -> bool:
    return list(form) == [None]


def _added(form: Form, other: Form, times: float) -> Form:
    return form | {name: form.get(name, 0) + times * value for name, value in other.items()}
