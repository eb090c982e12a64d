"""Split a formula into its response and terms.

Each name or call is swapped for a placeholder: `operators` expands what is left, and Python's
own parser reads the calls, with their strings and backticked names masked.
"""

import ast
import re
import unicodedata
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from smurfpy import limits
from smurfpy.exceptions import FormulaError
from smurfpy.formula.operators import expand_operators
from smurfpy.limits import validate_limit

_QUOTED = re.compile(
    r"""`[^`]*`|(?:\br)?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')|[`'"].*""", re.DOTALL
)
_MASK = re.compile(r"_smurf_(\d+)_")
_OPERAND = re.compile(r"(?<![\w.])(?!(?<=%)in%)(?:[^\W\d][\w.]*(?:\s*\()?|\.(?![\w.]))|\{")
_TRAILER = re.compile(r"\s*(?:\.[^\W\d][\w.]*(?:\s*\()?|\[)")  # an attribute or a subscript
_WORD = re.compile(r"[\w\u0300-\u036f]+")
_PRODUCT_KINDS = ("lasso", "ridge", "group")
_BRACKET = re.compile(r"[][(){}]")
_FORMULA_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.BitXor)
_DOT_ARGUMENT = re.compile(r"(?<=[(,])\s*\.\s*(?=[,)])")


@dataclass(frozen=True)
class Expression:
    """Python code over columns, in which ``Q("name")`` is a column.

    `term_kind` names the penalised term whose argument it is, if any. `outer` holds the factors
    that it is nested in, each of which gets a term too. For a penalised interaction ``a:b``,
    `operands` holds its variables; for the cells of ``random(a:b)``, `parts` does.
    """

    label: str
    tree: ast.expr = field(compare=False)
    term_kind: str | None = field(default=None, compare=False)
    outer: tuple[Expression, ...] = field(default=(), compare=False)
    operands: tuple[Expression, ...] = field(default=(), compare=False)
    parts: tuple[Expression, ...] = field(default=(), compare=False)

    @classmethod
    def from_column(cls, name: str) -> Expression:
        return cls(name, make_column_node(name))

    def get_names(self) -> list[str]:
        """Every name in it that could be a column."""
        functions = {id(node.func) for node in ast.walk(self.tree) if isinstance(node, ast.Call)}
        names = (get_column_name(node) for node in ast.walk(self.tree) if id(node) not in functions)
        return [name for name in names if name is not None]


@dataclass(frozen=True)
class TermCall:
    """A penalised term as the user wrote it. An argument is an expression or some columns."""

    kind: str
    label: str
    arguments: tuple[Expression | tuple[str, ...], ...]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class ParsedFormula:
    """An unpenalised term is the product of its expressions."""

    responses: tuple[Expression, ...]
    has_intercept: bool
    terms: tuple[TermCall | tuple[Expression, ...], ...]

    def get_names(self) -> list[str]:
        """The names in the terms that could be columns."""
        arguments = [a for t in self.terms for a in (t.arguments if isinstance(t, TermCall) else t)]
        return [n for a in arguments for n in (a.get_names() if isinstance(a, Expression) else a)]


def make_column_node(name: str) -> ast.expr:
    return ast.Call(ast.Name("Q", ast.Load()), [ast.Constant(name)], [])


def get_column_name(node: ast.AST) -> str | None:
    """The name in ``x`` or ``Q("x")``. ``Q(0)`` names a column whose label is an integer."""
    match node:
        case ast.Name(name):
            return name
        case ast.Call(ast.Name("Q"), [ast.Constant(str() | int() as label)], []):
            return str(label)
    return None


def get_called_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def validate_no_formula_operators(expression: Expression, columns: Container[str]) -> None:
    """In ``lasso(a + b)``, Python would add the columns where a formula would list them."""
    kind = expression.term_kind
    if kind is None or len(operands := _split_operands(expression.tree, columns)) < 2:
        return
    names = dict.fromkeys(map(ast.unparse, operands))
    separator = ", " if kind in _PRODUCT_KINDS else f") + {kind}("
    arithmetic = re.sub(r"\bC\((\w+)\)", r"\1", expression.label)
    raise FormulaError(
        f"{kind}({expression.label}) has a formula operator between columns, which is ambiguous "
        f"inside a penalised term. Write {kind}({separator.join(names)}) for separate variables, "
        f"or {kind}(I({arithmetic})) for one computed column."
    )


def _split_operands(tree: ast.expr, columns: Container[str]) -> list[ast.expr]:
    """The operands of the top-level formula operators that read a column."""
    match tree:
        case ast.BinOp(left, operator, right) if isinstance(operator, _FORMULA_OPERATORS):
            return _split_operands(left, columns) + _split_operands(right, columns)
        case ast.UnaryOp(ast.UAdd() | ast.USub(), operand):
            return _split_operands(operand, columns)
    return [tree] if any(name in columns for name in Expression("", tree).get_names()) else []


def parse_formula(
    formula: object,
    kinds: Collection[str],
    available_columns: Sequence[str],
    evaluate: Callable[[ast.expr], object],
) -> ParsedFormula:
    """`kinds` are the penalties' names. A dot stands for the available columns that no term uses,
    and `evaluate` gives the value of an option."""
    if not isinstance(formula, str):
        raise FormulaError(f"The formula must be text, such as 'y ~ fused(x)', not {formula!r}.")
    validate_limit(limits.MAX_FORMULA_CHARACTERS, len(formula), "Characters in the formula")
    try:
        return _Parser(formula, kinds, evaluate, set(available_columns)).parse(available_columns)
    except RecursionError, MemoryError:
        raise FormulaError("The formula is nested too deeply.") from None


class _Parser:
    def __init__(
        self,
        formula: str,
        kinds: Collection[str],
        evaluate: Callable[[ast.expr], object],
        columns: Container[str],
    ) -> None:
        self.kinds, self.evaluate, self.columns = kinds, evaluate, columns
        self.texts: list[str] = []
        self.masks: dict[str, str] = {}
        self.operands: dict[str, int] = {}
        self.dot_columns: tuple[str, ...] = ()
        if _MASK.search(formula):
            raise FormulaError("Names of the form _smurf_1_ are reserved.")
        masked = _QUOTED.sub(self._mask_quoted, formula)
        if not masked.isascii():
            masked = _WORD.sub(self._mask_unnormalized, masked)
        self.skeleton = self._replace_operands(" ".join(masked.split()))

    def parse(self, available_columns: Sequence[str]) -> ParsedFormula:
        left, _, right = self.skeleton.rpartition("~")
        names = [name.strip() for name in left.split("+")] if left.strip() else []
        if not all(re.fullmatch(r"_\d+", name) for name in names):
            raise FormulaError(
                "Left of the one ~ write a response, or successes + failures. Put arithmetic "
                "in I(), as in I(amount / claims)."
            )
        responses = [int(name[1:]) for name in names]
        if "{.}" not in right:
            products = expand_operators(right, ())
            plain = [s[: max(s.find("("), 0)] not in self.kinds for s in self.operands]
            unpenalised_count = sum(plain[product[0]] for product in products if product)
            _validate_unpenalised_count(unpenalised_count, "Unpenalised terms")
        trees = [ast.parse(source, mode="eval").body for source in self.operands]
        if "{.}" in right or any("..." in source for source in self.operands):
            mentions = [self._find_column_names(tree) for tree in trees]
            self.dot_columns = _exclude_columns(available_columns, mentions)
        if "{.}" in right:
            # As in R, a column of an unpenalised term, such as I(x**2), stays in the dot.
            penalised_indices = [
                i for i, tree in enumerate(trees) if get_called_name(tree) in self.kinds
            ]
            dot = _exclude_columns(
                available_columns, [mentions[i] for i in (*responses, *penalised_indices)]
            )
            _validate_unpenalised_count(len(_validate_dot_columns(dot)), "Unpenalised columns")
            indices = [self._register_operand(self._mask(f"`{name}`")) for name in dot]
            products = expand_operators(right, indices)
            trees += [ast.Name(source, ast.Load()) for source in [*self.operands][len(trees) :]]
        operands = [self._build_operand(tree) for tree in trees]
        terms = (
            first
            if isinstance(first, TermCall) and not others
            else _validate_unpenalised([first, *others], "be part of an interaction")
            for first, *others in ([operands[i] for i in p] for p in products if p)
        )
        outcome = _validate_unpenalised([operands[i] for i in responses], "be the response")
        return ParsedFormula(
            tuple(map(_unwrap_c, outcome)), () in products, _expand_nesting(list(terms))
        )

    def _mask_quoted(self, match: re.Match[str]) -> str:
        text = match.group().removeprefix("r")
        if len(text) < 2 or text[-1] != text[0]:
            raise FormulaError(f"The formula has an unmatched {text[0]} quote.")
        return f" {self._mask(match.group())} "

    def _mask_unnormalized(self, match: re.Match[str]) -> str:
        """Python reads a name in NFKC form, which would no longer match its column."""
        name = match.group()
        is_changed = name in self.columns and not unicodedata.is_normalized("NFKC", name)
        return self._mask(name) if is_changed else name

    def _register_operand(self, source: str) -> int:
        return self.operands.setdefault(source, len(self.operands))

    def _mask(self, text: str) -> str:
        if text not in self.masks:
            self.masks[text] = f"_smurf_{len(self.texts)}_"
            self.texts.append(text)
        return self.masks[text]

    def _unmask(self, text: str) -> str:
        return _MASK.sub(lambda match: self.texts[int(match.group(1))], text)

    def _replace_operands(self, text: str) -> str:
        gaps, sources, offset = [], [], 0
        while match := _OPERAND.search(text, offset):
            end = _find_end(text, match)
            while match.group() != "." and (trailer := _TRAILER.match(text, end)):
                end = _find_end(text, trailer)
            gaps.append(text[offset : match.start()])
            sources.append(text[match.start() : end])
            offset = end
            validate_limit(limits.MAX_PRODUCTS, len(sources), "Products in the formula")
        distinct = dict.fromkeys(sources)
        validate_limit(limits.MAX_TERMS, len(distinct), "Names and calls in the formula")
        placeholders = {
            s: "{.}" if s == "." else f"_{self._register_operand(self._normalize_operand(s))}"
            for s in distinct
        }
        pieces = (
            f"{gap} {placeholders[source]} " for gap, source in zip(gaps, sources, strict=True)
        )
        return "".join([*pieces, text[offset:]])

    def _normalize_operand(self, source: str) -> str:
        quoted = self._unmask(source)
        owner = self._unmask(source.partition(".")[0])
        # A dot is part of the name, as in R's Sepal.Length, unless it follows a column.
        is_attribute = "." in source and quoted not in self.columns and owner in self.columns
        if re.fullmatch(r"[\w.]+", source) and not is_attribute:
            if quoted[-1] in "'\"":
                raise FormulaError(f"Write `{quoted[1:-1]}` in backticks if it is a column.")
            return self._mask(quoted if quoted[0] == "`" else f"`{quoted}`")
        code = _DOT_ARGUMENT.sub("...", source[1:-1] if source[0] + source[-1] == "{}" else source)
        if source.partition("(")[0].strip() in self.kinds:
            code = _replace_colons(code)
        try:
            return ast.unparse(ast.parse(code.strip(), mode="eval"))
        except SyntaxError, ValueError:
            advice = "Put backticks round a column whose name has spaces or is a Python keyword."
            raise FormulaError(f"Cannot read {self._unmask(source)!r}. {advice}") from None

    def _find_column_names(self, tree: ast.expr) -> list[str]:
        is_term = isinstance(tree, ast.Call) and get_called_name(tree) in self.kinds
        parts = tree.args if is_term and isinstance(tree, ast.Call) else [tree]
        return [name for part in parts for name in self._build_expression(part).get_names()]

    def _restore_quoted(self, tree: ast.expr) -> ast.expr:
        def restore(match: re.Match[str]) -> str:
            text = self.texts[int(match.group(1))]
            if text[-1] in "'\"":
                return text
            return f"Q({text.strip('`')!r})"

        try:
            return ast.parse(_MASK.sub(restore, ast.unparse(tree)), mode="eval").body
        except SyntaxError, ValueError:
            raise FormulaError(f"Cannot read {self._unmask(ast.unparse(tree))!r}.") from None

    def _build_expression(self, tree: ast.expr) -> Expression:
        restored = self._restore_quoted(tree)
        name = get_column_name(restored) if isinstance(tree, ast.Name) else None
        return Expression(self._unmask(ast.unparse(tree)) if name is None else name, restored)

    def _build_argument(self, tree: ast.expr, kind: str) -> Expression:
        """In ``random()``, ``a:b`` and ``a/b`` give the labels of cells."""
        operators = (ast.MatMult, ast.Div) if kind == "random" else (ast.MatMult,)
        parts, separators = [tree], [""]
        while (
            isinstance(first := parts[0], ast.BinOp)
            and isinstance(first.op, operators)
            and not isinstance(first.right, ast.Constant)
        ):
            parts[:1] = first.left, first.right
            separators.insert(1, "/" if isinstance(first.op, ast.Div) else ":")
        expressions = [self._build_expression(part) for part in parts]
        if len(parts) == 1:
            return replace(expressions[0], term_kind=kind)
        if kind in _PRODUCT_KINDS:
            operands = tuple(replace(e, term_kind=kind) for e in dict.fromkeys(expressions))
            label = ":".join(operand.label for operand in operands)
            validate_limit(limits.MAX_DEGREE, len(operands), f"Variables in {label}")
            return Expression(label, ast.Tuple([e.tree for e in operands]), operands=operands)
        if kind != "random":
            raise FormulaError(
                f"{kind}() cannot hold an interaction a:b. Write fused(a, b) or smooth(a, b) for "
                "a grid, or lasso(a:b), ridge(a:b), group(a:b) or random(a:b)."
            )
        ends = [index for index, separator in enumerate(separators) if separator == "/"]
        outer = tuple(_join_expressions(expressions[:end]) for end in ends)
        return replace(_join_expressions(expressions), outer=outer)

    def _build_operand(self, tree: ast.expr) -> Expression | TermCall:
        kind, source = get_called_name(tree), self._unmask(ast.unparse(tree))
        for node in ast.walk(tree):
            if node is not tree and get_called_name(node) in self.kinds:
                raise FormulaError(
                    f"In {source}, a penalty is nested in another term: make it a separate term."
                )
        if kind is None or kind not in self.kinds or not isinstance(tree, ast.Call):
            return self._build_expression(tree)
        arguments = tuple(
            _validate_dot_columns(self.dot_columns)
            if isinstance(a, ast.Constant) and a.value is ...
            else self._build_argument(a, kind)
            for a in tree.args
        )
        keys = [keyword.arg for keyword in tree.keywords]
        if None in keys or len(set(keys)) < len(keys):
            raise FormulaError(f"In {source}, give each option once, by its name.")
        options = {str(k.arg): self.evaluate(self._restore_quoted(k.value)) for k in tree.keywords}
        labels = [a.label if isinstance(a, Expression) else "." for a in arguments]
        return TermCall(kind, f"{kind}({', '.join(labels)})", arguments, options)


def _unwrap_c(response: Expression) -> Expression:
    """A response means the same with or without C()."""
    match response.tree:
        case ast.Call(ast.Name("C"), [column], []):
            return Expression(response.label, column)
    return response


def _replace_colons(call: str) -> str:
    """Python has no operator ``:``, so one among a term's arguments is read as ``@``."""
    characters, depth = [], 0
    for character in call:
        depth += (character in "([{") - (character in ")]}")
        characters.append("@" if character == ":" and depth == 1 else character)
    return "".join(characters)


def _join_expressions(expressions: Sequence[Expression]) -> Expression:
    if len(expressions) == 1:
        return expressions[0]
    trees = (expression.tree for expression in expressions)
    values = [
        t.args[0] if isinstance(t, ast.Call) and get_called_name(t) == "C" and t.args else t
        for t in trees
    ]
    call = ast.Call(ast.Name("join_labels", ast.Load()), values, [])
    label = ":".join(expression.label for expression in expressions)
    return Expression(label, call, parts=tuple(expressions))


def _expand_nesting(
    terms: list[TermCall | tuple[Expression, ...]],
) -> tuple[TermCall | tuple[Expression, ...], ...]:
    """Add ``random(a)`` before ``random(a/b)``, unless the formula already has it."""
    labels = {term.label for term in terms if isinstance(term, TermCall)}
    expanded: list[TermCall | tuple[Expression, ...]] = []
    for term in terms:
        if (
            isinstance(term, TermCall)
            and term.arguments
            and isinstance(inner := term.arguments[0], Expression)
        ):
            for outer in inner.outer:
                if (label := f"{term.kind}({outer.label})") not in labels:
                    expanded.append(replace(term, label=label, arguments=(outer,)))
                    labels.add(label)
        expanded.append(term)
    return tuple(expanded)


def _validate_unpenalised_count(count: int, quantity: str) -> None:
    validate_limit(limits.MAX_UNPENALISED_COLUMNS, count, quantity, limits.PENALISE_ADVICE)


def _find_end(text: str, match: re.Match[str]) -> int:
    """Where the match ends, with the contents of a bracket that it opens."""
    is_open = match.group()[-1] in "([{"
    return _find_closing_bracket(text, match.end() - 1) if is_open else match.end()


def _find_closing_bracket(text: str, opening: int) -> int:
    nesting_level = 0
    for bracket in _BRACKET.finditer(text, opening):
        nesting_level += 1 if bracket.group() in "([{" else -1
        if nesting_level == 0:
            return bracket.end()
    raise FormulaError("The formula has a bracket that is never closed.")


def _exclude_columns(columns: Sequence[str], mentions: Sequence[Sequence[str]]) -> tuple[str, ...]:
    used = {name for names in mentions for name in names}
    return tuple(name for name in columns if name not in used)


def _validate_dot_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    if not columns:
        raise FormulaError("The dot stands for no column: all are used elsewhere.")
    return columns


def _validate_unpenalised(
    operands: Sequence[Expression | TermCall], role: str
) -> tuple[Expression, ...]:
    for operand in operands:
        if isinstance(operand, TermCall):
            raise FormulaError(
                f"{operand.label} cannot {role}. For a penalised interaction write "
                "lasso(a:b), or fused(a, b) for a grid."
            )
    return tuple(operand for operand in operands if isinstance(operand, Expression))
