"""Inverse links, for those whose statsmodels form rounds a mean near 0 or 1."""

from collections.abc import Callable

import numpy as np
from scipy import special

from smurfpy.arrays import Floats

type Curve = Callable[[Floats], Floats]


def _log_expit(predictor: Floats) -> Floats:
    return np.minimum(predictor, 0.0) - np.log1p(np.exp(-np.abs(predictor)))


def _log1mexp(x: Floats) -> Floats:
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_cloglog(predictor: Floats) -> Floats:
    return np.where(predictor < -40, predictor, _log1mexp(-np.exp(predictor)))


def _cauchy_log_probabilities(predictor: Floats) -> tuple[Floats, Floats]:
    tail = np.arctan2(1.0, np.abs(predictor)) / np.pi
    small, large, is_low = np.log(tail), np.log1p(-tail), predictor < 0
    return np.where(is_low, small, large), np.where(is_low, large, small)


def _logit_slope(predictor: Floats) -> Floats:
    odds = np.exp(-np.abs(predictor))
    return odds / (1 + odds) ** 2


MEANS: dict[str, Curve] = {
    "CLogLog": lambda eta: -np.expm1(-np.exp(eta)),
    "LogC": lambda eta: -np.expm1(eta),
    "Probit": special.ndtr,
    "Cauchy": lambda eta: np.arctan2(1.0, -eta) / np.pi,
}
SLOPES: dict[str, Curve] = {"Logit": _logit_slope, "Cauchy": lambda eta: 1 / (np.pi * (1 + eta**2))}
# log(mu) and log(1 - mu)
LOG_PROBABILITIES: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "Logit": lambda eta: (_log_expit(eta), _log_expit(-eta)),
    "Probit": lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    "Cauchy": _cauchy_log_probabilities,
    "CLogLog": lambda eta: (_log_cloglog(eta), -np.exp(eta)),
    "LogLog": lambda eta: (-np.exp(-eta), _log_cloglog(-eta)),
    "Log": lambda eta: (eta, _log1mexp(eta)),
    "LogC": lambda eta: (_log1mexp(eta), eta),
}
