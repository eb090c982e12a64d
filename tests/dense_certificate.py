"""Bound a fit's distance from its optimum, with dense columns and bounded least squares.

Columns are rebuilt from the names of `params`, the loss comes from statsmodels and the weights
from the public `penalty_weights`. No solver, matrix or penalty of the package takes part.
"""

import re

import numpy as np
from scipy.optimize import lsq_linear

_PIECE = re.compile(r"(\w+)(?:\[(?:T\.)?(.*)\])?")


def _build_column(name, data):
    column = np.ones(len(data["y"]))
    for piece in name.split(":") if name != "Intercept" else ():
        variable, level = _PIECE.fullmatch(piece).groups()
        values = data[variable]
        if level is None:
            column = column * values
        elif level.startswith("slope "):
            low, high = map(float, level[6:].split(" to "))
            column = column * np.clip(values - low, 0, high - low)
        elif level.startswith("["):
            low, high = map(float, level[1:-1].split(", "))
            column = column * (values >= low) * (values < high)
        else:
            column = column * (values == (level if values.dtype == object else float(level)))
    return column


class Dense:
    """The objective of a random case, written out for the coefficients in `params`."""

    def __init__(self, case, results):
        data = {name: column.to_numpy() for name, column in case.data.items()}
        one = np.ones(len(case.data))
        self.used = used = (
            data.get("exposure", one) * data.get("var_weights", one) * data.get("freq_weights", one)
        ) > 0
        data, one = {name: values[used] for name, values in data.items()}, one[used]
        self.case, self.results, self.family = case, results, case.family
        self.names = list(results.params.index)
        self.X = np.zeros((len(one), len(self.names)))
        for index, name in enumerate(self.names):
            self.X[:, index] = _build_column(name, data)
        self.y, self.count = data["y"].astype(float), data.get("freq_weights", one).sum()
        self.weights = data.get("freq_weights", one) * data.get("var_weights", one) / self.count
        self.offset = data.get("offset", 0.0) + np.log(data.get("exposure", one))
        centred = self.X - self.X[0]
        centred -= self.weights @ centred / self.weights.sum()
        variances = self.weights @ centred**2 / self.weights.sum()
        self.standard_deviations = np.sqrt(variances * self.count / max(self.count - 1, 1))
        # With a free intercept, centring is a change of variables that keeps the digits.
        self.basis = np.column_stack([one, centred[:, 1:]]) if case.intercept else self.X

    def loss(self, params):
        """The linear predictor, deviance / 2N, its gradient and the expected Hessian."""
        eta, family = self.X @ params + self.offset, self.family
        mean, slope = family.link.inverse(eta), family.link.inverse_deriv(eta)
        rates = np.where(slope == 0, 0.0, self.weights * slope / family.variance(mean))
        if hasattr(family, "var_power"):  # a tiny mean's variance underflows
            tiny = self.weights * slope / mean * mean ** (1 - family.var_power)
            rates = np.where((mean > 0) & (mean < 1e-100), tiny, rates)
        floored = mean if type(family).__name__ == "Gaussian" else np.maximum(mean, 1e-300)
        value = self.weights @ family.resid_dev(self.y, floored) ** 2 / 2
        gradient = (rates * (mean - self.y)) @ self.basis
        return eta, value, gradient, self.basis.T @ (self.basis * (rates * slope)[:, None])

    def penalties(self):
        """For each term: its columns, rows D, their costs up and down, a norm's scales, a ridge."""
        table = self.results.model.penalty_weights.to_numpy()
        for term in self.case.terms:
            if term.kind == "bare":
                continue
            term_rows, options = table[table[:, 0] == term.label], term.options
            columns, w = self._find_columns(term), term_rows[:, 3].astype(float)
            size = len(columns)
            names, eye = [self.names[column] for column in columns], np.eye(size)
            scales = (
                self.standard_deviations[columns]
                if self.case.options["standardize"]
                else np.ones(size)
            )
            ridged = np.where(["[" in name for name in names], 1.0, scales**2)
            rows, costs, norm, ridge = eye[:0], w[:0], np.zeros(size), np.zeros(size)
            ordered = slice(0)
            if term.kind == "lasso":
                rows, costs, ridge = eye, w * scales, options.get("ridge", 0) * ridged
            elif term.kind == "ridge":
                ridge = w * ridged
            elif term.kind == "group":
                norm = w[0] * scales
            elif term.kind == "trend":
                slope_changes = np.diff(eye, axis=0, prepend=0, append=0)
                rows, costs = (
                    np.vstack([slope_changes, eye]),
                    np.append(w * self._compute_trend_unit(term), np.zeros(size)),
                )
                ordered = slice(size + 1, None)
            else:
                plain_names = [name.replace("[T.", "[") for name in names]
                steps = [
                    _build_cell_indicator(term, high, plain_names)
                    - _build_cell_indicator(term, low, plain_names)
                    for _, low, high, _ in term_rows
                ]
                rows = np.vstack([*steps, eye])
                costs = np.append(w, np.full(size, options.get("lasso", 0)))
                norm, ordered = norm + options.get("group", 0), slice(len(steps))
            strength = self.results.alpha * options.get("weight", 1)
            up, down = strength * costs, strength * costs
            if "monotone" in options:
                low_eta, high_eta = self.case.family.link(np.array([0.25, 0.75]))
                is_rising = (options["monotone"] == "increasing") == (low_eta < high_eta)
                (down if is_rising else up)[ordered] = np.inf
            yield columns, rows, up, down, strength * norm, strength * ridge

    def _find_columns(self, term):
        def belongs(name):
            variables = tuple(piece.partition("[")[0] for piece in name.split(":"))
            if term.kind in ("fused", "trend"):
                return variables == term.variables and ("slope" in name) == (term.kind == "trend")
            return variables[0] in term.variables

        return np.flatnonzero([belongs(name) for name in self.names])

    def _compute_trend_unit(self, term):
        """The constant that frees a trend's penalty of units, which is the package's to choose."""
        problem = self.results.model._training.problem
        design_term, column_slice = next(
            pair for pair in problem.design.term_slices if pair[0].label == term.label
        )
        return (
            abs(design_term.contrasts(problem.column_statistics.part(column_slice))).max()
            if design_term.size
            else 0.0
        )

    def certify(self):
        """The objective, and an estimate of how much lower it could be."""
        params = self.results.params.to_numpy()
        _, objective, residual, hessian = self.loss(params)
        units = self.units(hessian)
        for columns, rows, up, down, norm, ridge in self.penalties():
            b = params[columns]
            moves, length = rows @ b, np.linalg.norm(norm * b)
            slopes = np.where(moves > 0, up, np.where(moves < 0, -down, 0.0))
            objective += slopes @ moves + length + ridge @ b**2 / 2
            if not np.isfinite(objective):
                return objective, np.inf
            hessian[columns, columns] += ridge
            part = residual[columns] + slopes @ rows + ridge * b + norm**2 * b / (length or 1)
            in_ball = length == 0 and norm.any()
            metric = np.where(norm > 0, norm, units[columns]) if in_ball else units[columns]
            free = (moves == 0) & (up + down > 0) & rows.any(axis=1)
            part = _minimize_norm(part / metric, rows[free] / metric, -down[free], up[free])
            if in_ball:
                part *= max(0.0, 1 - 1 / (np.linalg.norm(part) or 1))
            residual[columns] = part * metric
        return objective, self.decrement(residual, hessian)

    def units(self, hessian):
        """Each column's root curvature, floored for levels with no rows or no information."""
        sizes = np.abs(self.basis).max(axis=0)
        sizes = np.where(sizes > 0, sizes, np.maximum(np.abs(self.X).max(axis=0), 1.0))
        typical = (hessian.diagonal() / sizes**2).max(initial=0.0) or self.weights.sum()
        return np.sqrt(np.maximum(hessian.diagonal(), 1e-6 * typical * sizes**2))

    def decrement(self, residual, hessian):
        """What a Newton step on this residual would gain."""
        units = self.units(hessian)
        scaled = hessian / units / units[:, None] + 1e-4 * np.eye(len(units))
        return (residual / units) @ np.linalg.solve(scaled, residual / units) / 2

    def rounding(self):
        """The size of objective that rounding in the data leaves undetermined."""
        mean = np.array([self.weights @ np.abs(self.y) / self.weights.sum()])
        variance = self.family.variance(mean)[0]
        return 1e-13 * self.weights @ (self.y**2 + mean**2) / variance


def _build_cell_indicator(term, level, names):
    levels = level if isinstance(level, tuple) else (level,)
    name = ":".join(f"{v}[{part}]" for v, part in zip(term.variables, levels, strict=True))
    return np.array([name == known for known in names], float)


def _minimize_norm(vector, rows, low, high):
    """The shortest vector + rows' u for u within its bounds."""
    size = np.abs(vector).max(initial=0.0)
    if not len(rows) or not size:
        return vector
    lengths = np.linalg.norm(rows, axis=1)
    matrix, bounds = rows.T / lengths, (low * lengths / size, high * lengths / size)
    if (np.count_nonzero(matrix, axis=1) <= 1).all():
        return vector + size * matrix @ np.clip(-vector / size @ matrix, *bounds)
    # A slight ridge makes the answer unique, which the active-set method needs on cycles.
    stacked = np.vstack([matrix, 1e-7 * np.eye(len(rows))])
    target = np.append(-vector / size, np.zeros(len(rows)))
    solution = lsq_linear(stacked, target, bounds, "bvls", tol=1e-15, max_iter=20 * len(rows))
    return vector + size * matrix @ solution.x
