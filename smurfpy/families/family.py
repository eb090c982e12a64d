"""A validated statsmodels family and link, with numerically stable moments and deviances."""

import copy
from dataclasses import dataclass

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from smurfpy.arrays import EPSILON, Bools, FamilyLike, Floats
from smurfpy.exceptions import InputError, suggest_match, validate_number
from smurfpy.families import densities, deviances, row_losses
from smurfpy.families.inverse_links import LOG_PROBABILITIES, MEANS, SLOPES

_VARIANCE_POWERS = {"Gaussian": 0.0, "Poisson": 1.0, "Gamma": 2.0, "InverseGaussian": 3.0}
NAMES = (*_VARIANCE_POWERS, "Binomial", "NegativeBinomial", "Tweedie")
_LIKELIHOOD_METHODS = ("_resid_dev", "deviance", "loglike", "loglike_obs", "weights")


@dataclass(frozen=True)
class Family:
    """A private copy of the user's family.

    Attributes
    ----------
    source : statsmodels family
    name : str
        The statsmodels class, such as ``"Poisson"``.
    link_name : str
        The link's class; power links with a name of their own go by that name.
    """

    source: FamilyLike
    name: str
    link_name: str

    @classmethod
    def from_statsmodels(cls, family: object) -> Family:
        """Check and copy a statsmodels family; None is the Gaussian."""
        family = families.Gaussian() if family is None else family
        if isinstance(family, type) and family.__name__ in NAMES:
            raise InputError(
                f"family must be an instance, got class {family.__name__}. "
                f"Add brackets: write family={family.__name__}()."
            )
        name = next((name for name in NAMES if isinstance(family, getattr(families, name))), None)
        if name is None:
            raise InputError(
                f"family={family!r} is not a statsmodels family. Pass one of "
                f"{', '.join(f'{n}()' for n in NAMES)}.{suggest_match(family, NAMES)}"
            )
        source: FamilyLike = copy.deepcopy(family)
        base = getattr(families, name)
        for method in _LIKELIHOOD_METHODS:
            if getattr(type(family), method) is not getattr(base, method):
                raise InputError(
                    f"family={type(family).__name__}() overrides {method}(), but fits use the "
                    f"likelihood of {name}. Remove the override, or pass {name}()."
                )
        source.variance = source.variance  # a subclass may define it on the class
        source.__class__ = base  # so that pickles and saved files do not need the subclass
        if name == "Binomial":
            source.n = 1  # statsmodels leaves an earlier fit's trials here
        if name == "NegativeBinomial":
            validate_number("The alpha of NegativeBinomial", source.alpha, positive=True)
        if name == "Tweedie" and 0 < validate_number("var_power", source.var_power) < 1:
            raise InputError(
                f"No Tweedie distribution has a var_power between 0 and 1, got "
                f"{source.var_power!r}. Pass 0, or 1 or more."
            )
        checked = cls(source, name, _get_link_name(source.link))
        checked._validate_variance()
        return checked

    def _validate_variance(self) -> None:
        """The losses are derived from the family's name, so they cannot use another variance."""
        means = np.array([0.01, 0.3, 0.9] if self.name == "Binomial" else [0.01, 0.3, 2.0, 50.0])
        variance = self.source.variance
        try:
            is_standard = np.allclose(variance(means), self.variance(means), rtol=1e-9, atol=0)
        except TypeError, ValueError:
            is_standard = False
        if not is_standard:
            raise InputError(
                f"family.variance is {variance!r}, which is not the variance function of {self}. "
                "Create a new family without changing its attributes: Tweedie(var_power=p) has "
                "the variance mu**p, and NegativeBinomial(alpha=a) has mu + a * mu**2."
            )

    @property
    def power(self) -> float | None:
        """p, where the variance is mu^p."""
        if self.name == "Tweedie":
            return float(self.source.var_power)
        return _VARIANCE_POWERS.get(self.name)

    @property
    def has_log_link(self) -> bool:
        return self.link_name == "Log"

    @property
    def is_quadratic(self) -> bool:
        return self.power == 0 and self.link_name == "Identity"

    @property
    def has_bounded_domain(self) -> bool:
        """Whether some finite linear predictors give no valid mean."""
        if self.has_log_link:
            return self.name == "Binomial"
        return not (self.is_quadratic or isinstance(self.source.link, links.Logit))

    @property
    def has_unit_scale(self) -> bool:
        return self.name in ("Poisson", "Binomial", "NegativeBinomial")

    @property
    def bounds(self) -> tuple[float, float]:
        """The ends of the range of the mean."""
        return (-np.inf if self.power == 0 else 0.0), (1.0 if self.name == "Binomial" else np.inf)

    @property
    def support(self) -> str:
        """The responses allowed, in words."""
        if self.name == "Binomial":
            return "from 0 to 1"
        if self.power == 0:
            return "that are finite"
        return "0 or more" if self.supports(np.zeros(1))[0] else "above 0"

    def supports(self, y: Floats) -> Bools:
        low, high = self.bounds
        return (y > low if (self.power or 0) >= 2 else y >= low) & (y <= high)

    def admits(self, predictor: Floats) -> Bools:
        """Where the linear predictor gives a mean in the family's range."""
        low, high = self.bounds
        mean = self.mean(predictor)
        link = self.source.link
        if isinstance(link, links.Logit | links.Log):  # these reach a bound only by rounding
            return np.isfinite(mean) & (mean <= high)
        inside = (mean > low) & (mean < high)
        if isinstance(link, links.Power) and abs(link.power) != 1:
            inside &= predictor > 0
        return inside

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(MEANS.get(self.link_name, self.source.link.inverse)(predictor), float)

    def compute_mean_slope(self, predictor: Floats) -> Floats:
        return SLOPES.get(self.link_name, self.source.link.inverse_deriv)(predictor)

    def link(self, mean: Floats) -> Floats:
        # statsmodels clips at 2e-16, which would break the invariance to the units of y.
        return np.log(mean) if self.has_log_link else self.source.link(mean)

    # A probability near 1 has lost the digits of 1 - mu. The methods below that take the
    # `predictor` behind the mean recover them from it.

    def variance(self, mean: Floats, predictor: Floats | None = None) -> Floats:
        if self.power is not None:
            return np.abs(mean) ** self.power
        if self.name == "NegativeBinomial":
            return mean * (1 + self.source.alpha * mean)
        return mean * self._compute_complement(mean, predictor)

    def error(self, y: Floats, mean: Floats, predictor: Floats | None = None) -> Floats:
        """y - mu."""
        if self.name != "Binomial":
            return y - mean
        return np.where(mean > 0.5, self._compute_complement(mean, predictor) - (1 - y), y - mean)

    def compute_unit_deviance(
        self, y: Floats, mean: Floats, predictor: Floats | None = None
    ) -> Floats:
        with np.errstate(all="ignore"):
            if self.power is not None:
                deviance = deviances.compute_power_deviance(y, mean, self.power)
            elif self.name == "Binomial":
                deviance = deviances.compute_binomial_deviance(
                    y, *self._compute_log_probabilities(mean, predictor)
                )
            else:
                deviance = deviances.compute_negative_binomial_deviance(
                    y, mean, 1 / self.source.alpha
                )
            return np.maximum(deviance, 0.0)

    def compute_log_likelihood(
        self,
        y: Floats,
        mean: Floats,
        weights: Floats,
        trials: Floats,
        scale: float,
        predictor: Floats | None = None,
    ) -> Floats:
        """Each row's log-likelihood, with statsmodels' use of `var_weights` and the scale."""
        with np.errstate(all="ignore"):
            loss = weights * trials * self.compute_unit_deviance(y, mean, predictor) / (2 * scale)
            return self._compute_saturated(y, scale / weights, trials) - loss

    def compute_slope_drift(self, predictor: Floats, mean: Floats) -> Floats:
        """The derivative in eta of log(mu'(eta) / V(mu))."""
        rate = self.compute_mean_slope(predictor)
        if self.power is None:
            log_variance_slope = self.source.variance.deriv(mean) / self.variance(mean, predictor)
        else:
            log_variance_slope = self.power / mean if self.power else 0.0
        log_rate_slope = (
            1.0 if self.has_log_link else -rate * (rate * self.source.link.deriv2(mean))
        )
        return log_rate_slope - rate * log_variance_slope

    def _compute_saturated(self, y: Floats, dispersion: Floats, trials: Floats) -> Floats:
        """The log-likelihood at mu = y. Counts are weighted; a density has its own dispersion."""
        power = self.power
        if self.name == "Binomial":
            return densities.compute_binomial(y, trials) / dispersion
        if power is None:
            return densities.compute_negative_binomial(y, 1 / self.source.alpha) / dispersion
        if power == 1:
            return -densities.compute_stirling_remainder(y) / dispersion
        if power == 2:
            return densities.compute_gamma(y, dispersion)
        if 1 < power < 2 and not self.source.eql:
            return densities.compute_compound_poisson(y, dispersion, power)
        return densities.compute_saddlepoint(y, dispersion, power)

    def _compute_log_probabilities(
        self, mean: Floats, predictor: Floats | None
    ) -> tuple[Floats, Floats]:
        """log(mu) and log(1 - mu). A mean that has rounded to 0 or 1 is taken as just inside."""
        if predictor is not None and self.link_name in LOG_PROBABILITIES:
            return LOG_PROBABILITIES[self.link_name](predictor)
        inside = np.clip(mean, deviances.TINY, 1 - EPSILON / 2)
        return np.log(inside), np.log1p(-inside)

    def _compute_complement(self, mean: Floats, predictor: Floats | None) -> Floats:
        with np.errstate(all="ignore"):
            return np.exp(self._compute_log_probabilities(mean, predictor)[1])

    def make_row_loss(self, y: Floats, weights: Floats, offset: Floats) -> row_losses.RowLoss:
        pair, power = (self.name, self.link_name), self.power
        if self.is_quadratic:
            return row_losses.SquaredLoss(y, weights, offset)
        if self.has_log_link and power is not None and 1 <= power <= 2:
            return row_losses.PowerLogLoss(y, weights, offset, power)
        if pair == ("NegativeBinomial", "Log"):
            alpha = self.source.alpha
            return row_losses.LogisticLoss(y, weights, offset + np.log(alpha), y + 1 / alpha)
        if pair == ("Binomial", "Logit"):
            return row_losses.LogisticLoss(y, weights, offset, 1.0)
        if pair == ("Binomial", "Probit"):
            return row_losses.ProbitLoss(y, weights, offset)
        if pair in (("Binomial", "CLogLog"), ("Binomial", "LogLog")):
            return row_losses.ExtremeValueLoss(y, weights, offset, self.link_name == "LogLog")
        return row_losses.GeneralLoss(y, weights, offset, self)

    def __str__(self) -> str:
        if self.name == "Tweedie":
            return f"Tweedie({self.power:g})"
        if self.name == "NegativeBinomial":
            return f"NegativeBinomial({self.source.alpha:g})"
        return self.name


_POWER_LINKS = {1.0: "Identity", 0.5: "Sqrt", -1.0: "InversePower", -2.0: "InverseSquared"}


def _get_link_name(link: object) -> str:
    """statsmodels derives Probit from Logit and keeps lower-case aliases, so go by class name."""
    if not isinstance(link, links.Link):
        raise InputError(
            f"link must be an instance, got {link!r}. Add brackets, as in Gamma(link=links.Log())."
        )
    if type(link).__module__ != links.__name__:
        return f"{type(link).__module__}.{type(link).__name__}"
    if isinstance(link, links.Power):
        if link.power == 0:
            raise InputError("Power(0) is not a link: use links.Log().")
        return _POWER_LINKS.get(link.power, "Power")
    return next(kind.__name__ for kind in type(link).__mro__ if kind.__name__[0].isupper())
