"""What the discriminant models share: choosing alpha, paths, and assembling results."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.discriminant import alpha_selection
from smurfpy.discriminant.calibration import DiscriminantFold, estimate_scale
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.discriminant.fit import (
    DiscriminantConvergence,
    DiscriminantFit,
    DiscriminantKind,
    DiscriminantOptions,
    DiscriminantProblem,
)
from smurfpy.discriminant.labels import PriorsLike, validate_priors
from smurfpy.discriminant.path import DiscriminantPath
from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.discriminant.state import DiscriminantState
from smurfpy.discriminant.training import TrainingSet
from smurfpy.estimation.alpha_selection import AlphasLike
from smurfpy.exceptions import (
    ConvergenceWarning,
    InputError,
    format_count,
    validate_choice,
    validate_count,
    validate_number,
    warn,
)
from smurfpy.runtime.progress import Progress
from smurfpy.tuning.folds import DEFAULT_HOLDOUT, Splitter, get_split_option
from smurfpy.tuning.grid import validate_alphas
from smurfpy.tuning.selection import Selection


class SearchOptions(NamedTuple):
    """See `SDA.fit`."""

    alphas: AlphasLike
    folds: object
    groups: object
    seed: int
    progress: bool
    priors: PriorsLike | None
    max_features: int | None = None
    holdout: object = DEFAULT_HOLDOUT
    measure: alpha_selection.Measure = "deviance"
    second_ridge: float | None = None  # which a rule for alpha also tries


class _Search(NamedTuple):
    selection: Selection
    settings: DiscriminantOptions
    problem: DiscriminantProblem
    folds: list[DiscriminantFold]


class Discriminant(ABC):
    _training: TrainingSet
    _kind: DiscriminantKind

    @abstractmethod
    def _build_problem(
        self, features: FeatureMatrix, settings: DiscriminantOptions
    ) -> DiscriminantProblem: ...

    @abstractmethod
    def _select_features(self, kept: Ints) -> None:
        """Reduce the options that have an entry for each feature to the features `kept`."""

    def _drop_split_columns(self, search: SearchOptions) -> Self:
        """This model, or a copy without the columns that groups=, folds= and holdout= name."""
        options = search.groups, search.folds, search.holdout
        reduced = self._training.drop_split_columns({o for o in options if isinstance(o, str)})
        if reduced is None:
            return self
        model = copy.copy(self)
        vars(model).pop("_features", None)
        model._training, kept = reduced
        model._select_features(kept)
        return model

    @cached_property
    def _features(self) -> FeatureMatrix:
        codes = self._training.codes
        return FeatureMatrix.from_columns(self._training.columns, codes, np.arange(len(codes)))

    def _get_direction_count(self, directions: int | None) -> int:
        maximum = 1 if self._kind == "ordinal" else len(self._training.classes) - 1
        if directions is not None and validate_count("directions", directions) > maximum:
            raise InputError(
                f"directions={directions} is too many: this model has at most {maximum}."
            )
        return maximum if directions is None else int(directions)

    def _fit(
        self, alpha: float | str | None, settings: DiscriminantOptions, search: SearchOptions
    ) -> DiscriminantResults:
        if (model := self._drop_split_columns(search)) is not self:
            return model._fit(alpha, settings, search)
        validate_choice("measure", search.measure, alpha_selection.MEASURES)
        priors = validate_priors(search.priors, self._training.classes)
        problem = self._build_problem(self._features, settings)
        selection, max_features = None, search.max_features
        folds: list[DiscriminantFold] = []
        if max_features is not None:
            max_features = validate_count("max_features", max_features)
            alpha = alpha_selection.find_capped_alpha(problem, max_features)
        elif isinstance(alpha, str):
            validate_choice("alpha", alpha, alpha_selection.RULES)
            if self._training.weights.any():
                selection, settings, problem, folds = self._search(problem, settings, alpha, search)
            alpha = 0.0 if selection is None else selection.alpha
        fit, scale = problem.fit(alpha), None
        if problem.needs_calibration(alpha):
            folds = folds or self._make_folds(problem, settings, search, "folds", search.folds)
            scale = estimate_scale(folds, alpha, fit)
        fit = self._adjust_classifier(fit, scale, priors)
        results = self._build_results(fit, settings, selection, max_features)
        if not results.converged:
            warn(
                f"The fit did not converge at alpha={results.alpha:.4g}: it "
                f"{results.convergence.message}. Raise maxiter.",
                ConvergenceWarning,
            )
        return results

    def _search(
        self,
        problem: DiscriminantProblem,
        settings: DiscriminantOptions,
        rule: str,
        search: SearchOptions,
    ) -> _Search:
        """Choose alpha for each candidate ridge, and keep the ridge with the lowest score."""
        candidates, searches = [(settings, problem)], []
        if search.second_ridge is not None:
            second = replace(settings, ridge=search.second_ridge)
            candidates.append((second, self._build_problem(self._features, second)))
        split_option = get_split_option(rule, search.folds, search.holdout)
        for options, candidate in candidates:
            folds = self._make_folds(candidate, options, search, *split_option)
            selection = alpha_selection.cross_validate(
                candidate, folds, rule, search.measure, search.alphas, search.progress
            )
            searches.append(_Search(selection, options, candidate, folds))
        return min(searches, key=lambda result: result.selection.scores.min())

    def _make_folds(
        self,
        problem: DiscriminantProblem,
        settings: DiscriminantOptions,
        search: SearchOptions,
        option: str,
        value: object,
    ) -> list[DiscriminantFold]:
        training = self._training

        def build_problem(rows: Ints) -> DiscriminantProblem:
            return self._build_problem(
                FeatureMatrix.from_columns(training.columns, training.codes, rows), settings
            )

        splitter = Splitter(
            training.table, training.used, training.codes, search.groups, search.seed
        )
        return [
            DiscriminantFold(problem, build_problem, training.codes, split)
            for split in splitter.splits(option, value)
        ]

    def _adjust_classifier(
        self, fit: DiscriminantFit, scale: float | None, priors: Floats | None
    ) -> DiscriminantFit:
        """Scale the log likelihoods and replace the priors; None leaves either as fitted."""
        if scale is None and fit.classifier.rule == "centroid" and priors is not None:
            raise InputError(
                "priors= has no effect on SZVD with calibrate=False, which takes the nearest "
                "centroid. Remove one of them."
            )
        if scale is None and priors is None:
            return fit
        counts = self._features.counts
        classifier = fit.classifier.remove_priors(counts).add_priors(
            counts / counts.sum() if priors is None else priors, 1.0 if scale is None else scale
        )
        return fit._replace(classifier=classifier)

    def _fit_path(self, settings: DiscriminantOptions, search: SearchOptions) -> DiscriminantPath:
        if (model := self._drop_split_columns(search)) is not self:
            return model._fit_path(settings, search)
        priors, alphas = validate_priors(search.priors, self._training.classes), search.alphas
        problem, fits = self._build_problem(self._features, settings), {}
        folds = self._make_folds(problem, settings, search, "folds", search.folds)
        descending = alpha_selection.make_grid(problem, alphas).alphas
        with Progress("Fitting the path", len(descending), search.progress) as bar:
            for alpha in descending.tolist():
                fit, scale = problem.fit(alpha), None
                if problem.needs_calibration(alpha):
                    scale = estimate_scale(folds, alpha, fit)
                fit = self._adjust_classifier(fit, scale, priors)
                fits[alpha] = self._build_results(fit, settings)
                bar.advance()
        if failed := [alpha for alpha, fit in fits.items() if not fit.converged]:
            warn(
                f"{format_count(len(failed), 'fit')} did not converge, from alpha={failed[0]:.4g}. "
                "Raise maxiter.",
                ConvergenceWarning,
            )
        order = validate_alphas(alphas) if alphas is not None and np.ndim(alphas) else descending
        return DiscriminantPath([fits[alpha] for alpha in order.tolist()], problem.alpha_max)

    def _build_results(
        self,
        fit: DiscriminantFit,
        settings: DiscriminantOptions,
        selection: Selection | None = None,
        max_features: int | None = None,
    ) -> DiscriminantResults:
        training, support = self._training, self._features.kept[fit.support]
        predicted = fit.classifier.classify(training.project(support, fit.coefficients))
        count = len(training.classes)
        state = DiscriminantState(
            kind=self._kind,
            specification=training.specification,
            classes=training.classes,
            alpha=fit.traces[0].alpha,
            direction_alphas=np.array([trace.alpha for trace in fit.traces]),
            ridge=float(settings.ridge),
            objective=np.array([trace.records[-1][0] for trace in fit.traces]),
            support=support,
            coefficients=fit.coefficients,
            means=training.means[support],
            scales=training.scales[support],
            class_scores=fit.scores,
            boundary_biases=fit.biases,
            classifier=fit.classifier,
            confusion_counts=np.bincount(
                training.codes * count + predicted, None, count**2
            ).reshape(count, -1),
            dropped=training.table.row_count - len(training.codes),
            convergence=DiscriminantConvergence._from_fit(fit),
            selection=selection,
            max_features=max_features,
        )
        return DiscriminantResults(state, self)

    def __repr__(self) -> str:
        training = self._training
        return (
            f"<{type(self).__name__}: {training.specification.response}, {len(training.classes)} "
            f"{'ordered ' * (self._kind == 'ordinal')}classes, "
            f"{format_count(len(training.weights), 'feature')}, "
            f"{format_count(len(training.codes))}>"
        )


def validate_alpha[Name: str](
    alpha: float | Name, default: str, max_features: int | None
) -> float | Name:
    if max_features is not None and not (isinstance(alpha, str) and alpha == default):
        raise InputError(f"max_features chooses alpha: pass one of them, got also alpha={alpha!r}.")
    return alpha if isinstance(alpha, str) else validate_number("alpha", alpha)
