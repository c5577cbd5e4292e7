"""Formulas: sums of terms, written in Python or in R's syntax. The text is never run as code."""

import dataclasses
import difflib
import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

TOKEN = re.compile(
    r"""\s+ | \#.* | (?P<token>
        "[^"]*" | '[^']*' | `[^`]*`
        | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?
        | [\w.]+ | .)""",
    re.VERBOSE,
)
CONSTANTS = {"TRUE": True, "T": True, "True": True, "FALSE": False, "F": False, "False": False}
CONSTANTS |= {"NULL": None, "None": None}
ARITHMETIC = {"log": math.log, "exp": math.exp, "sqrt": math.sqrt}
MAX_RANGE = 10_000
MAX_DEPTH = 32


class Levels(tuple):
    """R's `I(...)`: the levels themselves, where plain numbers would be their positions."""


class Call(NamedTuple):
    """One term with its arguments. `build(context, *args, **keywords)` returns its form."""

    build: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    is_offset: bool = False

    def __str__(self) -> str:
        given = [*map(_show, self.args)]
        given += [f"{name.rstrip('_')}={_show(value)}" for name, value in self.keywords.items()]
        text = self.build.__name__ + (f"({', '.join(given)})" if given else "")
        return f"offset({text})" if self.is_offset else text


@dataclasses.dataclass(frozen=True)
class Formula:
    """Terms, and pieces of text still to be parsed. Add either to it with `+`."""

    parts: tuple[Call | str, ...]

    def __add__(self, other: "Formula | str") -> "Formula":
        return Formula(self.parts + as_formula(other).parts)

    def __radd__(self, other: str) -> "Formula":
        return as_formula(other) + self

    def __repr__(self) -> str:
        return " + ".join(map(str, self.parts))

    def calls(self, known: Mapping[str, Callable[..., Any]]) -> list[Call]:
        return [
            call
            for part in self.parts
            for call in (_Parser(part, known).formula() if isinstance(part, str) else [part])
        ]


def as_formula(formula: Any) -> Formula:
    if isinstance(formula, str):
        return Formula((formula,))
    if not isinstance(formula, Formula):
        raise TypeError(
            f"a formula is text or a sum of terms, as in edges() + triangle(); got {formula!r}"
        )
    return formula


def term(build: Callable[..., Any]) -> Callable[..., Formula]:
    """Makes a term of `build(context, ...)`, which returns a `Dyadic`, `Degrees` or `Partners`."""

    @functools.wraps(build)
    def written(*args: Any, **keywords: Any) -> Formula:
        return Formula((Call(build, args, keywords),))

    signature = inspect.signature(build)
    shown = signature.replace(parameters=list(signature.parameters.values())[1:])
    setattr(written, "__signature__", shown)  # noqa: B010
    return written


def _show(value: Any) -> str:
    """In R's syntax, where it has one."""
    if isinstance(value, bool) or value is None:
        return {True: "TRUE", False: "FALSE", None: "NULL"}[value]
    if isinstance(value, str):
        return f"'{value}'" if '"' in value else f'"{value}"'
    if isinstance(value, list | tuple | range):
        vector = f"c({', '.join(map(_show, value))})"
        return f"I({vector})" if isinstance(value, Levels) else vector
    return str(value)


class _Parser:
    def __init__(self, text: str, known: Mapping[str, Callable[..., Any]]) -> None:
        self.text, self.known, self.depth = text, known, 0
        self.tokens = [found["token"] for found in TOKEN.finditer(text) if found["token"]]
        if "~" in self.tokens[:2]:  # the left-hand side names the network in R
            del self.tokens[: self.tokens.index("~") + 1]

    def fail(self, expected: str) -> NoReturn:
        found = repr(" ".join(self.tokens[:6])) if self.tokens else "the end"
        raise ValueError(f"cannot read the formula {self.text!r}: expected {expected} at {found}")

    def take(self, token: str) -> bool:
        if found := self.tokens[:1] == [token]:
            del self.tokens[0]
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(repr(token))

    def name(self, what: str) -> str:
        if not self.tokens or not re.fullmatch(r"[\w.]+|`.+`", self.tokens[0]):
            self.fail(what)
        return self.tokens.pop(0).strip("`")

    def formula(self) -> list[Call]:
        calls = [self.term()]
        while self.tokens:
            self.expect("+")
            calls.append(self.term())
        return calls

    def term(self, may_be_offset: bool = True) -> Call:
        name = self.name("a term")
        if name == "offset" and may_be_offset:
            self.expect("(")
            inner = self.term(may_be_offset=False)
            self.expect(")")
            return inner._replace(is_offset=True)
        if name not in self.known:
            near = difflib.get_close_matches(name.lower(), self.known, 2)
            advice = f"the nearest are {near}" if near else f"the terms are {sorted(self.known)}"
            raise ValueError(f"unknown term {name!r}; {advice}")
        return Call(self.known[name], *(self.arguments() if self.take("(") else ((), {})))

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, keywords = [], {}
        while not self.take(")"):
            if args or keywords:
                self.expect(",")
            if self.tokens[1:2] == ["="]:
                name = self.name("an argument's name")
                self.expect("=")
                keywords["lambda_" if name == "lambda" else name] = self.value()
            else:
                args.append(self.value())
        return tuple(args), keywords

    def value(self) -> Any:
        if (depth := self.depth) > MAX_DEPTH:
            self.fail("fewer brackets")
        self.depth += 1
        value = self.signed()
        if self.take(":"):
            ends = value, self.signed()
            if not all(type(end) is int and abs(end) <= MAX_RANGE for end in ends):
                self.fail(f"whole numbers up to {MAX_RANGE:,} around ':'")
            step = 1 if ends[1] >= ends[0] else -1
            value = tuple(range(ends[0], ends[1] + step, step))
        elif self.take("/"):
            value = self.number(lambda a, b: a / b, value, self.signed())
        self.depth = depth
        return value

    def number(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except (TypeError, ValueError, ArithmeticError):
            self.fail("numbers that the arithmetic is defined for, just")

    def signed(self) -> Any:
        if not self.take("-"):
            return self.atom()
        value = self.atom()
        return self.number(lambda: tuple(-v for v in value) if type(value) is tuple else -value)

    def atom(self) -> Any:
        if self.take("("):
            value = self.value()
            self.expect(")")
            return value
        if self.take("~"):
            return self.name("an attribute's name")
        token = self.tokens[0] if self.tokens else ""
        if re.fullmatch(r"\".*\"|'.*'", token, re.DOTALL):
            return self.tokens.pop(0)[1:-1]
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?L?", token):
            number = float(self.tokens.pop(0).rstrip("L"))
            return int(number) if number.is_integer() else number
        if self.tokens[1:2] != ["("]:
            name = self.name("a number, a string or a name")
            return CONSTANTS.get(name, name)
        if token not in ("c", "I", *ARITHMETIC):
            self.fail("a plain value; work it out beforehand, and name it as an attribute,")
        del self.tokens[:2]
        args = self.arguments()[0]
        if token in ARITHMETIC:
            return self.number(ARITHMETIC[token], *args)
        flat = (item for arg in args for item in (arg if isinstance(arg, tuple) else [arg]))
        return tuple(flat) if token == "c" else Levels(flat)
