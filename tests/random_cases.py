"""Random small models, many of them degenerate: tiny, separated or badly scaled."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import smurfpy
from smurfpy import links

CONVEX = (
    "Gaussian()",
    "Poisson()",
    "Binomial()",
    "Binomial(links.Probit())",
    "Binomial(links.CLogLog())",
    "Gamma(links.Log())",
    "Tweedie(var_power=1.3)",
    "Tweedie(var_power=1.9)",
    "NegativeBinomial(alpha=0.7)",
)
OTHERS = (
    "Gamma()",
    "InverseGaussian()",
    "InverseGaussian(links.Log())",
    "Gaussian(links.Log())",
    "Poisson(links.Sqrt())",
    "Poisson(links.Identity())",
    "Gamma(links.Identity())",
    "Binomial(links.Cauchy())",
    "Binomial(links.LogLog())",
    "Binomial(links.Log())",
)
SCHEMES = ("balanced", "balanced", "equal", "standardized", "adaptive", "smooth-standardized")


@dataclass
class Term:
    kind: str
    variables: tuple
    options: dict = field(default_factory=dict)

    @property
    def label(self):
        inside = ", ".join(self.variables)
        return ":".join(self.variables) if self.kind == "bare" else f"{self.kind}({inside})"

    def __str__(self):
        options = "".join(f", {key}={value!r}" for key, value in self.options.items())
        return f"{self.label[:-1]}{options})" if options else self.label


@dataclass
class Case:
    """`alpha_fraction` is alpha as a fraction of alpha_max, or the name of a rule."""

    terms: list
    intercept: bool
    data: pd.DataFrame
    family_code: str
    options: dict
    alpha_fraction: float | str
    method: str

    @property
    def formula(self):
        return f"y ~ {' + '.join(map(str, self.terms))}{'' if self.intercept else ' - 1'}"

    @property
    def family(self):
        names = {name: getattr(smurfpy, name) for name in [self.family_code.partition("(")[0]]}
        return eval(self.family_code, {"links": links, **names})

    def model(self):
        return smurfpy.glm(self.formula, self.data, self.family, **self.options)

    def fit(self):
        model = self.model()
        if isinstance(self.alpha_fraction, str):
            return model.fit(self.alpha_fraction, alphas=6, folds=3)
        return model.fit(self.alpha_fraction * (model.alpha_max or 0.1), method=self.method)

    def __str__(self):
        return (
            f"{self.formula}; {self.family_code}; {len(self.data)} rows; {self.options}; "
            f"alpha fraction {self.alpha_fraction}; {self.method}"
        )


class _ColumnGenerator:
    """Makes the columns that terms ask for, and adds their effects to one signal."""

    def __init__(self, rng, rows):
        self.rng, self.rows = rng, rows
        self.data, self.signal, self.last = {}, np.zeros(rows), None

    def _add(self, prefix, values, effect):
        self.signal += effect * self.rng.choice([0.0, 0.3, 1.0])
        self.data[name := f"{prefix}{len(self.data)}"] = values
        return name

    def number(self):
        rng, values = self.rng, self.rng.normal(size=self.rows)
        draw = rng.random()
        if draw < 0.04:
            values = np.ones(self.rows)
        elif draw < 0.2 and self.last is not None:
            values = self.last + values * rng.choice([0.0, 0.02, 0.3])
        elif draw < 0.3:
            values = (values > 1).astype(float)
        elif draw < 0.4:
            values = np.exp(1.5 * values) / 4
        self.last = values
        shift, scale = rng.choice([0, 0, 0, 5, 2000]), rng.choice([1, 1, 1, 1e-9, 1e3, 1e9])
        return self._add("x", (values + shift) * scale, np.tanh(values))

    def _draw_codes(self, max_level_count):
        count = self.rng.integers(1 if self.rng.random() < 0.1 else 2, max_level_count + 1)
        probabilities = self.rng.dirichlet(np.full(count, self.rng.choice([0.5, 5.0])))
        codes = self.rng.choice(count, self.rows, p=probabilities)
        return codes, self.rng.normal(size=count).round()[codes] / 2

    def ordinal(self, max_level_count=12):
        codes, effect = self._draw_codes(max_level_count)
        return self._add("k", codes + 18, effect)

    def text(self, max_level_count=6):
        codes, effect = self._draw_codes(max_level_count)
        return self._add("t", np.array([*"abcdefgh"])[codes], effect)

    def either(self):
        return self.number() if self.rng.random() < 0.6 else self.text()


def _draw_terms(rng, columns):
    def draw_several(make):
        return tuple(make() for _ in range(rng.integers(1, 4)))

    def monotone():
        return {"monotone": str(rng.choice(["increasing", "decreasing"]))}

    def add_ons():
        return [{"lasso": 0.5}, {"group": 0.7}, {"lasso": 0.2, "group": 0.3}][rng.integers(3)]

    def draw_optional(options):
        return options if rng.random() < 0.3 else {}

    match rng.integers(14):
        case 0:
            return [Term("bare", (columns.either(),))]
        case 1:
            return [Term("bare", (columns.text(3), columns.either()))]
        case 2 | 3:
            return [Term("lasso", draw_several(columns.either), draw_optional({"ridge": 0.5}))]
        case 4:
            return [Term("group", draw_several(columns.either))]
        case 5:
            return [Term("ridge", draw_several(columns.either))]
        case 6:
            return [Term("fused", (columns.ordinal(),), draw_optional(add_ons()))]
        case 7:
            return [Term("fused", (columns.ordinal(),), monotone() | draw_optional(add_ons()))]
        case 8:
            return [Term("fused", (columns.text(),), draw_optional(add_ons()))]
        case 9:
            tree = [(18 + int(rng.integers(node)), 18 + node) for node in range(1, 9)]
            extra = [tuple(pair) for pair in rng.integers(18, 27, (4, 2)).tolist()]
            return [
                Term(
                    "fused",
                    (columns.ordinal(8),),
                    {"graph": tree + extra} | draw_optional(add_ons()),
                )
            ]
        case 10:
            pair = columns.ordinal(4), columns.ordinal(4) if rng.random() < 0.7 else columns.text(3)
            mains = [Term("fused", (name,)) for name in pair] if rng.random() < 0.6 else []
            return [*mains, Term("fused", pair, draw_optional(add_ons()))]
        case 11:
            return [Term("fused", (columns.number(),), {"bins": int(rng.integers(2, 9))})]
        case 12:
            knots = {"knots": int(rng.integers(2, 9))}
            return [Term("trend", (columns.number(),), knots | draw_optional(monotone()))]
    name = columns.ordinal()
    return [Term("trend", (name,), draw_optional(monotone())), Term("fused", (name,))][
        : rng.integers(1, 3)
    ]


def _draw_response(rng, code, signal, exposure):
    name, mean = code.partition("(")[0], np.exp(signal) * exposure
    separated, unit = rng.random() < 0.12, rng.choice([1, 1, 1, 1e-6, 1e6])
    if name == "Binomial":
        probability = 1 / (1 + np.exp(rng.choice([0, 2]) - signal))
        trials = rng.choice([1, 1, 5])
        return (
            signal > np.median(signal) if separated else rng.binomial(trials, probability) / trials
        )
    if code == "Gaussian()":
        return unit * (signal + rng.choice([0, 100]) + rng.normal(size=len(mean)) * (not separated))
    if name in ("Gamma", "InverseGaussian", "Gaussian"):
        return unit * rng.gamma(3, mean / 3)
    counts = rng.poisson(mean * rng.choice([0.2, 1, 30]))
    counts = counts * (signal >= np.median(signal)) if separated else counts
    return unit * rng.gamma(2 * counts, 0.5) if name == "Tweedie" else counts


def draw_random_case(seed):
    rng = np.random.default_rng(seed)
    rows = int(
        rng.choice([1, 2, 3, 5, 12, 40, 120, 300], p=np.array([1, 1, 2, 4, 8, 14, 14, 6]) / 50)
    )
    columns = _ColumnGenerator(rng, rows)
    terms = [term for _ in range(rng.integers(1, 4)) for term in _draw_terms(rng, columns)]
    for term in terms:
        if term.kind != "bare" and rng.random() < 0.15:
            term.options["weight"] = float(rng.choice([0.01, 0.5, 30]))
    code = str(rng.choice(CONVEX if rng.random() < 0.8 else OTHERS))
    data, signal = columns.data, columns.signal
    options = {"penalty_weights": str(rng.choice(SCHEMES)), "standardize": rng.random() < 0.85}
    case = Case(terms, rng.random() < 0.88, None, code, options, 0.0, "newton")
    inputs = {
        "exposure": rng.uniform(0.01, 1, rows),
        "offset": rng.normal(0, 0.2, rows),
        "var_weights": rng.lognormal(size=rows) * rng.choice([1, 1, 1e-6, 1e6]),
        "freq_weights": rng.integers(1, 5, rows),
    }
    if type(case.family.link) is not links.Log or code.startswith("Binomial"):
        del inputs["exposure"]
    for role, values in inputs.items():
        if rng.random() < 0.3:
            options[role] = role
            data[role] = values * (rng.random(rows) > 0.1) if rng.random() < 0.3 else values
    exposure = data.get("exposure", 1.0)
    case.data = pd.DataFrame(data | {"y": _draw_response(rng, code, signal, exposure)})
    case.alpha_fraction = float(rng.choice([1.5, 1, 0.7, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 0]))
    if rng.random() < 0.03:
        case.alpha_fraction = str(rng.choice(["cv", "cv1se", "holdout", "aic", "bic", "gcv"]))
    elif rng.random() < 0.03 and case.alpha_fraction >= 0.1 and case.intercept:
        case.method = "fista"
    return case
