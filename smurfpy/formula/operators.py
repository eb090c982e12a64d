"""Expand a formula's operators into products of operands, with formulaic's meanings.

formulaic's own expansion cannot be stopped at a limit, and ``(a + b + c)**20`` alone takes it
billions of steps.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from smurfpy.exceptions import FormulaError
from smurfpy.limits import MAX_DEGREE, MAX_PRODUCTS, MAX_TERMS, validate_limit

type Product = tuple[int, ...]  # of operands; the intercept is the empty one
type _Terms = dict[frozenset[int], Product]

_TOKEN = re.compile(r"%in%|\*\*|\{\.\}|[\w.]+|\S")
_OPERATORS = ("+", "-", "*", "/", ":", "^", "**", "%in%", "(", ")")
_ADVICE = "Write lasso(.) or lasso(a, b, ...) for many columns, and fewer interactions."


def expand_operators(skeleton: str, dot: Sequence[int]) -> list[Product]:
    """The terms, by degree. In the skeleton ``_3`` is an operand and ``{.}`` is all of `dot`."""
    expansion = _Expansion(skeleton, dot)
    terms = expansion.parse_sum({frozenset(): ()})
    if expansion.tokens:
        raise expansion.make_syntax_error()
    return sorted(terms.values(), key=len)


class _Expansion:
    """A method for each level of precedence, from the loosest to the tightest."""

    def __init__(self, skeleton: str, dot: Sequence[int]) -> None:
        self.tokens, self.dot, self.steps = _TOKEN.findall(skeleton)[::-1], dot, 0

    def parse_sum(self, terms: _Terms) -> _Terms:
        is_outermost = bool(terms)
        while True:
            is_added = True
            while sign := self._accept("+", "-"):
                is_added ^= sign == "-"
            if self._accept("0"):
                is_added, part = not is_added, self._collect([()])
            else:
                part = self._parse_product()
            for key, product in part.items():
                if is_added:
                    terms.setdefault(key, product)
                elif key or is_outermost:
                    terms.pop(key, None)
                else:
                    raise FormulaError("To remove the intercept, write - 1 outside any brackets.")
            validate_limit(MAX_TERMS, len(terms), "Terms in the formula", _ADVICE)
            if self.tokens[-1:] not in (["+"], ["-"]):
                return terms

    def _parse_product(self) -> _Terms:
        left = self._parse_interaction()
        while operator := self._accept("*", "/", "%in%"):
            right = self._parse_interaction()
            if operator == "%in%":
                left, right = right, left
            if operator == "*":
                added = [*right.values(), *self._cross(left, right).values()]
            else:
                parent = self._collect([tuple(chain.from_iterable(left.values()))])
                added = [*self._cross(parent, right).values()]
            left = self._collect([*left.values(), *added])
        return left

    def _parse_interaction(self) -> _Terms:
        terms = self._parse_power()
        while self._accept(":"):
            terms = self._cross(terms, self._parse_power())
        return terms

    def _parse_power(self) -> _Terms:
        terms = base = self._parse_atom()
        if self._accept("**", "^"):
            power = self.tokens.pop() if self.tokens else ""
            if not re.fullmatch("[1-9][0-9]{0,8}", power):
                raise FormulaError(
                    "A power in a formula must be a positive integer, as in (a + b)**2. "
                    "Put arithmetic in I(...)."
                )
            for _ in range(min(int(power), len(base)) - 1):
                terms = self._cross(terms, base)
        return terms

    def _parse_atom(self) -> _Terms:
        if self._accept("("):
            terms = self.parse_sum({})
            if not self._accept(")"):
                raise self.make_syntax_error()
            return terms
        if self._accept("1"):
            return self._collect([()])
        if self._accept("{.}"):
            return self._collect((operand,) for operand in self.dot)
        if not self.tokens or not self.tokens[-1].startswith("_"):
            raise self.make_syntax_error()
        return self._collect([(int(self.tokens.pop()[1:]),)])

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        return self._collect(first + second for first in left.values() for second in right.values())

    def _collect(self, products: Iterable[Product]) -> _Terms:
        terms: _Terms = {}
        for product in products:
            self.steps += 1
            if (key := frozenset(product)) not in terms:
                terms[key] = tuple(dict.fromkeys(product))
                validate_limit(MAX_TERMS, len(terms), "Terms in the formula", _ADVICE)
                validate_limit(MAX_DEGREE, len(key), "Variables in one interaction")
            validate_limit(MAX_PRODUCTS, self.steps, "Products in the formula", _ADVICE)
        return terms

    def _accept(self, *expected: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in expected else None

    def make_syntax_error(self) -> FormulaError:
        token = self.tokens[-1] if self.tokens else "+"
        if token in _OPERATORS or token[0] == "_" or token == "{.}":
            return FormulaError(
                "The formula has a misplaced or missing operator or bracket. Put backticks round "
                "a column whose name has spaces."
            )
        return FormulaError(
            f"{token!r} is not a term or a formula operator. Put arithmetic in I(...), and "
            "backticks round an unusual column name."
        )
