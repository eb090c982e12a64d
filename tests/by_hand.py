"""The objective of the manual, built from dummy columns for cvxpy independently of the package."""

from dataclasses import dataclass, field
from itertools import combinations, pairwise

import cvxpy as cp
import numpy as np
import pandas as pd

import smurfpy

MAP = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("d", "e"), ("e", "f"), ("b", "f")]
DEFAULTS = {"exposure": 1, "offset": 0, "var_weights": 1, "freq_weights": 1}
EXACT = {"solver": "CLARABEL", "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def simulate_policies(rows=300, seed=0):
    """A small simulated frame with a column of every kind, and a response for every family."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(1, 9, rows),
            "size": rng.integers(0, 4, rows),
            "zone": rng.choice(list("abcdef"), rows, p=[0.1, 0.3, 0.2, 0.2, 0.1, 0.1]),
            "fuel": rng.choice(["diesel", "petrol"], rows),
            "x": rng.normal(5, 2, rows),
            "u": rng.uniform(0, 30, rows),
            "e": rng.uniform(0.3, 2, rows),
            "o": rng.uniform(-0.1, 0.1, rows),
            "v": rng.uniform(0.5, 3, rows),
            "f": rng.integers(1, 4, rows),
        }
    )
    signal = (
        0.6 * (frame.age > 4)
        - 0.4 * (frame.age == 8)
        + 0.5 * frame.zone.isin(["b", "c"])
        + 0.1 * (frame.x - 5)
        + 0.03 * abs(frame.u - 15)
        + 0.5 * (frame.age > 5) * (frame["size"] > 1)
        - 0.3 * (frame.fuel == "petrol")
    )
    count = rng.poisson(np.exp(signal) * frame.e)
    return frame.assign(
        y=signal + rng.normal(0, 0.5, rows),
        count=count,
        flag=1.0 * (rng.random(rows) < 1 / (1 + np.exp(1 - 2 * signal))),
        cost=rng.gamma(3, np.exp(signal) / 3),
        loss=rng.gamma(2 * count, 0.5),
    )


@dataclass
class Piece:
    """A term's columns by name, and the parts of its penalty.

    `edges` join two names; a name that is no column stands for a coefficient fixed at 0.
    """

    columns: dict
    kind: str = "bare"
    edges: list = field(default_factory=list)
    levels: dict = field(default_factory=dict)
    weight: float = 1.0
    lasso: float = 0.0
    group: float = 0.0
    ridge: float = 0.0
    direction: int = 0


def make_columns(frame, *names, kind="bare", **options):
    named_columns = {}
    for name in names:
        if pd.api.types.is_numeric_dtype(frame[name]):
            named_columns[name] = frame[name]
            continue
        levels = sorted(set(frame[name]))
        is_reduced = kind == "bare" or len(levels) == 2
        for level in levels[is_reduced:]:
            named_columns[f"{name}[{'T.' * is_reduced}{level}]"] = frame[name] == level
    return Piece(named_columns, kind, **options)


def make_fused(frame, name, graph="chain", ref=None, **options):
    is_free = "lasso" in options or "group" in options
    levels = sorted(set(frame[name]) | {n for pair in graph if len(pair) == 2 for n in pair})
    key = {level: f"{name}[{'T.' * (not is_free)}{level}]" for level in levels}
    if isinstance(graph, str):
        graph = pairwise(levels) if graph == "chain" else combinations(levels, 2)
    all_columns = {key[level]: frame[name] == level for level in levels}
    reference_label = None if is_free else key[levels[0] if ref is None else ref]
    free = {label: rows for label, rows in all_columns.items() if label != reference_label}
    return Piece(free, "fused", [(key[a], key[b]) for a, b in graph], all_columns, **options)


def make_grid(frame, first, second):
    row_levels, column_levels = sorted(set(frame[first])), sorted(set(frame[second]))
    key = {(a, b): f"{first}[T.{a}]:{second}[T.{b}]" for a in row_levels for b in column_levels}
    all_columns = {key[a, b]: (frame[first] == a) & (frame[second] == b) for a, b in key}
    free = {key[a, b]: all_columns[key[a, b]] for a in row_levels[1:] for b in column_levels[1:]}
    edges = [(key[a, b], key[c, b]) for a, c in pairwise(row_levels) for b in column_levels[1:]]
    edges += [(key[a, b], key[a, c]) for b, c in pairwise(column_levels) for a in row_levels[1:]]
    return Piece(free, "grid", edges, all_columns)


class Objective:
    """deviance / (2 N) + alpha P, for the identity, log and logit links."""

    def __init__(self, frame, response, family, pieces, intercept=True, **options):
        self.pieces, self.options = pieces, options
        self.scheme = options.get("penalty_weights", "balanced")
        ones = np.ones(len(frame))
        arrays = {
            role: frame[options[role]].to_numpy(float) if role in options else default * ones
            for role, default in DEFAULTS.items()
        }
        self.counts, self.w = arrays["freq_weights"], arrays["freq_weights"] * arrays["var_weights"]
        self.total = self.counts.sum()
        all_columns = {"Intercept": ones} if intercept else {}
        all_columns |= {name: column for piece in pieces for name, column in piece.columns.items()}
        self.X = pd.DataFrame({name: np.asarray(c, float) for name, c in all_columns.items()})
        self.b, self.constraints = cp.Variable(len(all_columns)), []
        eta = self.X.to_numpy() @ self.b + arrays["offset"] + np.log(arrays["exposure"])
        y = frame[response].to_numpy(float)
        self.loss = self.w @ build_half_deviance(family, y, eta) / self.total

    def build_selector(self, names):
        return np.array([self.X.columns == name for name in names], float)

    def compute_scales(self, piece):
        if not self.options.get("standardize", True):
            return np.ones(len(piece.columns))
        X = self.X[list(piece.columns)].to_numpy()
        variances = np.average((X - np.average(X, 0, self.w)) ** 2, 0, self.w)
        return np.sqrt(variances * self.total / (self.total - 1))

    def weights(self):
        """w for each piece, under the three schemes that need no pilot."""
        term_weights = []
        for piece in self.pieces:
            w = np.ones({"bare": 0, "group": 1}.get(piece.kind, len(piece.edges or piece.columns)))
            if piece.kind == "group" and self.scheme == "balanced":
                w *= len(piece.columns) ** 0.5
            if piece.edges and self.scheme != "equal":
                levels = len(piece.columns) + 1 if piece.kind == "grid" else len(piece.levels)
                w *= (levels - 1) / len(piece.edges)
            if piece.edges and self.scheme == "standardized":
                sizes = [self.counts @ (piece.levels[a] | piece.levels[b]) for a, b in piece.edges]
                w *= np.sqrt(np.array(sizes) / self.total)
            term_weights.append(w)
        if self.scheme != "standardized":
            return term_weights
        pairs = zip(self.pieces, term_weights, strict=True)
        mean = np.concatenate([w for p, w in pairs if p.edges or p.kind == "lasso"]).mean()
        return [w / mean for w in term_weights]

    def penalty(self, piece, w):
        coefficients = self.build_selector(piece.columns) @ self.b
        if piece.kind == "group":
            return w[0] * cp.norm2(cp.multiply(self.compute_scales(piece), coefficients))
        if piece.kind in ("lasso", "ridge"):
            is_level = np.array(["[" in name for name in piece.columns])
            squares = (
                cp.square(
                    cp.multiply(np.where(is_level, 1, self.compute_scales(piece)), coefficients)
                )
                / 2
            )
            if piece.kind == "ridge":
                return w @ squares
            return (w * self.compute_scales(piece)) @ cp.abs(coefficients) + piece.ridge * cp.sum(
                squares
            )
        low, high = zip(*piece.edges, strict=True)
        steps = (self.build_selector(high) - self.build_selector(low)) @ self.b
        if piece.direction:
            self.constraints.append(
                piece.direction * (coefficients if piece.kind == "trend" else steps) >= 0
            )
        return (
            w @ cp.abs(steps)
            + piece.lasso * cp.norm1(coefficients)
            + piece.group * cp.norm2(coefficients)
        )

    def check(self, results, weights=None):
        """The results state this objective at their `params`, and cvxpy finds none lower."""
        pairs = zip(self.pieces, self.weights() if weights is None else weights, strict=True)
        penalty = sum(p.weight * self.penalty(p, w) for p, w in pairs if p.kind != "bare")
        objective = self.loss + results.alpha * penalty
        assert results.converged
        assert sorted(results.params.index) == sorted(self.X.columns)
        self.b.value = results.params[self.X.columns].to_numpy()
        assert all(not np.any(constraint.violation()) for constraint in self.constraints)
        fitted_value = objective.value
        np.testing.assert_allclose(results.objective, fitted_value, rtol=1e-11)
        cp.Problem(cp.Minimize(objective), self.constraints).solve(**EXACT)
        assert objective.value * (1 - 1e-6) <= fitted_value <= objective.value * (1 + 1e-9)


def build_half_deviance(family, y, eta):
    times = cp.multiply
    saturated = y * np.log(np.where(y > 0, y, 1))
    if isinstance(family, smurfpy.Gaussian):
        return cp.square(y - eta) / 2
    if isinstance(family, smurfpy.Poisson):
        return cp.exp(eta) - times(y, eta) + saturated - y
    if isinstance(family, smurfpy.Binomial):
        return cp.logistic(eta) - times(y, eta)
    if isinstance(family, smurfpy.Gamma):
        return times(y, cp.exp(-eta)) + eta - np.log(y) - 1
    if isinstance(family, smurfpy.NegativeBinomial):
        size = 1 / family.alpha
        total = cp.logistic(eta - np.log(size)) - np.log1p(y / size)
        return times(y + size, total) - times(y, eta) + saturated
    a, b = 1 - family.var_power, 2 - family.var_power
    return y**b / (a * b) - times(y / a, cp.exp(a * eta)) + cp.exp(b * eta) / b
