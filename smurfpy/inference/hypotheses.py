"""Read linear hypotheses about `params`, in the forms that statsmodels takes."""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smurfpy.arrays import Floats
from smurfpy.exceptions import InputError, suggest_match

type HypothesesLike = str | Sequence[str] | ArrayLike | tuple[ArrayLike, ArrayLike]


def read_hypotheses(hypotheses: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of R params = q, from equations in text, a matrix R, or a pair (R, q)."""
    if (
        isinstance(hypotheses, list | tuple)
        and hypotheses
        and all(isinstance(g, str) for g in hypotheses)
    ):
        hypotheses = ", ".join(hypotheses)
    try:
        if isinstance(hypotheses, str):
            hypotheses = _parse_equations(hypotheses, names)
        matrix, values = hypotheses if isinstance(hypotheses, tuple) else (hypotheses, 0.0)
        matrix = np.atleast_2d(np.asarray(_align_by_label(matrix, names), float))
        values = np.broadcast_to(np.asarray(values, float).ravel(), len(matrix))
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {hypotheses!r:.200} as linear hypotheses: {error}") from None
    is_finite = np.isfinite(matrix).all() and np.isfinite(values).all()
    if matrix.shape[1:] != (len(names),) or not (len(matrix) and is_finite):
        raise InputError(
            f"Each hypothesis needs {len(names)} finite numbers, one for each param; "
            f"r_matrix has shape {matrix.shape}."
        )
    return matrix, values


def _align_by_label(matrix: object, names: Sequence[str]) -> object:
    """A Series or frame that names params, with 0 for those that it leaves out."""
    frame = matrix.to_frame().T if isinstance(matrix, pd.Series) else matrix
    if not isinstance(frame, pd.DataFrame) or frame.columns.dtype.kind in "iu":
        return matrix
    for name in frame.columns.difference(names, sort=False):
        raise InputError(f"{name!r} is not one of the params.{suggest_match(name, names)}")
    return frame.reindex(columns=names, fill_value=0.0)


def _parse_equations(text: str, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Names hold brackets, commas and spaces, so Python's parser receives placeholders for them."""
    placeholders = {name: f"p{index}" for index, name in enumerate(names)}
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    number = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

    def replace(match: re.Match[str]) -> str:
        name, digits, equals, unknown_name = match.groups()
        if unknown_name:
            raise InputError(
                f"{unknown_name!r} is not one of the params.{suggest_match(unknown_name, names)}"
            )
        return " == " if equals else f" {placeholders[name] if name else digits} "

    masked = re.sub(rf"({known})(?![\w.\[])|({number})|(=+)|([^\s,=+\-*/()]+)", replace, text)
    tree = ast.parse(" ".join(masked.split()), mode="eval").body
    rows = []
    for equation in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
        if isinstance(equation, ast.Compare):
            sides = [
                _evaluate_linear(side, len(names))
                for side in (equation.left, *equation.comparators)
            ]
            rows += [left - right for left, right in pairwise(sides)]
        else:
            rows.append(_evaluate_linear(equation, len(names)))
    table = np.reshape(rows, (-1, len(names) + 1))
    return table[:, :-1], -table[:, -1]


def _evaluate_linear(node: ast.expr, count: int) -> Floats:
    """The multiple of each param in an expression, and last its constant."""
    match node:
        case ast.Name(name):
            return np.eye(1, count + 1, int(name[1:]))[0]
        case ast.Constant(int(value) | float(value)):
            return np.append(np.zeros(count), float(value))
        case ast.UnaryOp(sign, operand):
            return _evaluate_linear(operand, count) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operator, second):
            left, right = _evaluate_linear(first, count), _evaluate_linear(second, count)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:-1].any():
                    return left[-1] * right
                case ast.Mult() if not right[:-1].any():
                    return left * right[-1]
                case ast.Div() if not right[:-1].any():
                    return left / right[-1]
    raise ValueError("params may only be added, and multiplied by numbers")
