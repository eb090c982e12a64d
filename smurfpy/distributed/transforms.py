"""Freeze expressions with what their transforms would have learned from all the rows at once."""

import ast
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.data.table import Table
from smurfpy.distributed.distribution import Distribution, SortedCounts
from smurfpy.distributed.source import Source
from smurfpy.exceptions import DataError, FormulaError
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import Expression, get_called_name, get_column_name
from smurfpy.formula.row_dependence import validate_row_independence
from smurfpy.formula.variables import Environment, Variable

type EvaluatorFactory = Callable[[Table], TrainingEvaluator | None]
type State = dict[str, object]


class PartitionedEnvironment(Environment):
    """The tables that it is given hold example rows; it learns from the source's partitions."""

    def __init__(
        self, caller: Environment, source: Source, make_evaluator: EvaluatorFactory
    ) -> None:
        super().__init__(caller.scope, caller.term_names)
        self.source, self.make_evaluator = source, make_evaluator

    def collect_labels(self, variable: Variable, table: Table) -> set[Hashable]:
        return set().union(*self.source.collect(_collect_labels, self.make_evaluator, variable))

    def bind_expression(
        self, expression: Expression, table: Table, counts: Floats | None = None
    ) -> Variable:
        variable = super().bind_expression(expression, table)
        if variable.code is None:
            return variable
        self._validate_no_aggregates(expression, table)
        for state in variable.states:
            state.clear()
        calls = {
            ast.unparse(keyword.value): node
            for node in ast.walk(ast.parse(variable.code))
            if isinstance(node, ast.Call)
            for keyword in node.keywords
            if keyword.arg == "_state"
        }
        for index, state in enumerate(variable.states):  # inner calls come first
            state.update(self._fit_state(variable, calls[f"_states[{index}]"], table))
        if not variable.is_elementwise:  # the example rows lack the extreme values
            self.source.collect(_check_row_independence, self.make_evaluator, variable)
        return variable

    def _validate_no_aggregates(self, expression: Expression, table: Table) -> None:
        """A value such as x.mean() would be that of the example rows."""
        for node in list(ast.walk(expression.tree))[1:]:
            part = Expression(ast.unparse(node), node) if isinstance(node, ast.Call) else None
            if (
                part is None
                or get_column_name(node)
                or not any(n in table for n in part.get_names())
            ):
                continue
            value = super().bind_expression(part, table).run(table)
            if not isinstance(value, dict) and np.shape(value)[:1] != (table.row_count,):
                raise FormulaError(
                    f"{expression.label} uses {part.label}, a summary of all the rows, which a "
                    "Dask frame does not give. Compute it first and use that variable, or use "
                    "center(x) or scale(x)."
                )

    def _fit_state(self, variable: Variable, call: ast.Call, table: Table) -> State:
        name = str(get_called_name(call))
        if name not in _STATE_FITTERS or name in variable.functions or not call.args:
            raise FormulaError(
                f"{variable.name}: {name}() cannot learn from a Dask frame. Use bs, poly, center, "
                "scale or standardize with the column first, or compute the columns beforehand."
            )
        first, *rest = call.args
        rest_call = ast.Call(
            ast.Name("_arguments"), rest, [k for k in call.keywords if k.arg != "_state"]
        )
        functions = {**variable.functions, "_arguments": lambda *args, **options: (args, options)}
        args, options = replace(variable, code=ast.unparse(rest_call), functions=functions).run(
            table
        )
        argument = replace(variable, code=ast.unparse(first))

        def distribution() -> Distribution:
            payloads = self.source.hold(_count_numbers, self.make_evaluator, argument)
            return Distribution(self.source.cluster, payloads)

        try:
            return _STATE_FITTERS[name](distribution, *args, **options)
        except TypeError as error:
            raise FormulaError(f"{variable.name} cannot learn from a Dask frame: {error}") from None


def _collect_labels(
    table: Table, index: int, make_evaluator: EvaluatorFactory, variable: Variable
) -> set[Hashable]:
    evaluator = make_evaluator(table)
    return set() if evaluator is None else evaluator.read_column(variable).get_present_labels()


def _check_row_independence(
    table: Table, index: int, make_evaluator: EvaluatorFactory, variable: Variable
) -> list[None]:
    if (evaluator := make_evaluator(table)) is not None:
        validate_row_independence(variable, evaluator.table, evaluator.read(variable))
    return []


def _count_numbers(
    table: Table, index: int, make_evaluator: EvaluatorFactory, argument: Variable
) -> list[SortedCounts]:
    evaluator = make_evaluator(table)
    if evaluator is None:
        return []
    numbers = evaluator.read_column(argument).read_numbers()
    if not np.isfinite(numbers).all():
        raise DataError.from_rows(
            f"{argument.name} cannot be computed: its argument is missing (NaN) or infinite in ",
            np.count_nonzero(~np.isfinite(numbers)),
            ". Correct or remove those rows.",
        )
    counts = np.ceil(evaluator.counts) if evaluator.counts.strides[0] else None
    return [SortedCounts.from_numbers(numbers, counts)]


def _fit_scale(
    distribution: Callable[[], Distribution],
    center: bool | float = True,
    scale: bool | float = True,
    ddof: float = 1,
) -> State:
    values = distribution() if center is True or scale is True else None
    if values and center is True:
        center = float(values.sum(_compute_deviations, 0.0, 1) / values.total)
    if values and scale is True:
        squares = values.sum(_compute_deviations, float(center), 2)
        scale = float(np.sqrt(squares / (values.total - ddof)))
    learned = {"center": center, "scale": scale}
    return {"ddof": ddof} | {k: None if v is False else np.float64(v) for k, v in learned.items()}


def _fit_center(distribution: Callable[[], Distribution]) -> State:
    return _fit_scale(distribution, scale=False)


def _fit_standardize(
    distribution: Callable[[], Distribution],
    center: bool | float = True,
    rescale: bool | float = True,
    ddof: float = 0,
) -> State:
    return _fit_scale(distribution, center, rescale, ddof)


def _compute_deviations(numbers: Floats, center: float, power: int) -> Floats:
    return (numbers - center) ** power


def _fit_spline(
    distribution: Callable[[], Distribution],
    df: int | None = None,
    knots: object = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
) -> State:
    """The bounds and, given df, inner knots at equally spaced quantiles."""
    inner = (df or 0) and (df or 0) - degree - include_intercept
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    is_bounded = [bound is not None for bound in bounds.values()]
    if inner > 0 and any(is_bounded) and extrapolation not in ("raise", "extend"):
        raise TypeError(f"with bounds and extrapolation={extrapolation!r}, give knots=, not df=.")
    if inner <= 0 and all(is_bounded):
        return {}
    low, *middle, high = (
        distribution().compute_quantiles(np.linspace(0, 1, max(inner, 0) + 2)).tolist()
    )
    low, high = (e if b is None else b for e, b in zip((low, high), bounds.values(), strict=True))
    state: State = {"lower_bound": low, "upper_bound": high}
    if inner > 0:
        state["knots"] = [low] * (degree + 1) + middle + [high] * (degree + 1)
    return state


def _fit_polynomial(
    distribution: Callable[[], Distribution], degree: int = 1, raw: bool = False
) -> State:
    """The coefficients of the three-term recurrence of orthogonal polynomials."""
    if raw:
        return {}
    values = distribution()
    alphas: list[float] = []
    norms: list[float] = []
    for _ in range(degree + 1):
        norm, moment = values.sum(_compute_polynomial_moments, alphas, norms)
        alphas.append(moment / norm)
        norms.append(norm)
    return {"alpha": dict(enumerate(alphas[:-1])), "norms2": dict(enumerate(norms))}


def _compute_polynomial_moments(numbers: Floats, alphas: list[float], norms: list[float]) -> Floats:
    """P^2 and x P^2, for the next polynomial P."""
    before, latest = np.zeros(len(numbers)), np.ones(len(numbers))
    for k, alpha in enumerate(alphas):
        before, latest = latest, (numbers - alpha) * latest - norms[k] / norms[k - 1] * before
    return np.array([latest**2, numbers * latest**2])


_STATE_FITTERS: dict[str, Callable[..., State]] = {
    "bs": _fit_spline,
    "center": _fit_center,
    "poly": _fit_polynomial,
    "scale": _fit_scale,
    "standardize": _fit_standardize,
}
