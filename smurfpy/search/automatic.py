"""Choose a model's terms by marginal likelihood: its variables, and then their interactions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations, count

import numpy as np

from smurfpy.arrays import ColumnLike
from smurfpy.design.terms.prior import PriorTerm
from smurfpy.estimation.fit_state import FitState
from smurfpy.runtime.progress import Progress
from smurfpy.search.candidates import Candidate, Template
from smurfpy.search.evidence import Evidence

_MIN_VARIABLE_GAIN, _CLEAR_VARIABLE_GAIN = 0.3, 2.0
_MIN_PAIR_GAIN = 4.0  # or the log of the number of pairs, if that is more
_FINE_GRID_GAIN, _FINE_GRID_BANDS = 15.0, 64
_PAIRS_PER_ROUND = 15
_MAX_ROUNDS = 3
_MAX_MISSING_FRACTION = 0.05
_MAX_PAIRED_LEVELS = 150

type Pair = tuple[str, str]


@dataclass(eq=False)
class TermSearch:
    """`fit_formula` fits a formula. The other fields are as for `fit_auto`."""

    template: Template
    fit_formula: Callable[[str], FitState]
    groups: ColumnLike | None = None
    max_interactions: int | None = None
    progress: bool = False
    pairs: dict[Pair, float] = field(default_factory=dict)  # the admitted ones, with their gains
    gains: dict[str, float] = field(default_factory=dict)  # of the variables

    def run(self) -> FitState:
        terms = {c.name: c.term for c in self.template.candidates if c.term}
        names, fitted_terms = list(terms), list(terms.values())
        with Progress("Choosing terms", _MAX_ROUNDS + 1, self.progress) as bar:
            for round_index in count():
                state = self.fit_formula(self.template.format_formula(fitted_terms))
                bar.advance()
                if round_index == _MAX_ROUNDS:
                    break
                evidence, pair_count = Evidence(state, self.groups), len(self.pairs)
                effects = enumerate(state.specification.design.effects)
                tables = [index for index, (term, *_) in effects if isinstance(term, PriorTerm)]
                indices = dict(zip(names, tables[len(tables) - len(fitted_terms) :], strict=False))
                if not round_index:
                    self._weigh_variables(evidence, indices)
                    if self._exclude_incomplete(state):
                        return self.run()
                self._admit_pairs(evidence, indices, len(terms))
                if round_index and len(self.pairs) == pair_count:
                    break
                names = [name for name in terms if self.is_kept(name)]
                chosen = [*map(terms.get, names), *map(self._format_pair, self.pairs)]
                if chosen == fitted_terms:
                    break
                fitted_terms = list(map(str, chosen))
        return state

    def _weigh_variables(self, evidence: Evidence, indices: dict[str, int]) -> None:
        gains = evidence.compute_table_gains()
        self.gains = {name: gains.get(index, 0.0) for name, index in indices.items()}
        # Copies of one signal are each redundant, so the weak variables are also removed together.
        while len(weak := [n for n in indices if not self.is_kept(n) and indices[n] in gains]) > 1:
            joint_gains = evidence.compute_table_gains([indices[name] for name in weak])
            gain, name = max((joint_gains[indices[name]], name) for name in weak)
            if gain < self._best_gain_by_chance:
                break
            self.gains[name] = gain

    def _exclude_incomplete(self, state: FitState) -> bool:
        """Remove the weak variable whose missing values drop the most rows."""
        weak = [c for c in self.template.candidates if c.term and not self.is_kept(c.name)]
        worst = max(weak, key=lambda candidate: candidate.missing_fraction, default=None)
        if (
            not worst
            or worst.missing_fraction < _MAX_MISSING_FRACTION
            or not state.get_training().sample.dropped
        ):
            return False
        excluded = Candidate(worst.name, reason="it shows no signal")
        candidates = tuple(excluded if c is worst else c for c in self.template.candidates)
        self.template = replace(self.template, candidates=candidates)
        return True

    def is_kept(self, name: str) -> bool:
        return self.gains[name] >= self._variable_threshold or any(
            name in pair for pair in self.pairs
        )

    @property
    def _best_gain_by_chance(self) -> float:
        return _CLEAR_VARIABLE_GAIN + float(np.log(len(self.gains)))

    @property
    def _variable_threshold(self) -> float:
        """The log prior odds against a signal, which are long if few candidates show one."""
        if max(self.gains.values()) < self._best_gain_by_chance:
            return np.inf
        clear_count = sum(gain > _CLEAR_VARIABLE_GAIN for gain in self.gains.values())
        odds = (len(self.gains) - clear_count + 1) / (clear_count + 1)
        return max(_MIN_VARIABLE_GAIN, float(np.log(odds)))

    def list_notes(self) -> list[str]:
        """What became of each candidate, and why."""
        notes = []
        for candidate in self.template.candidates:
            name, reason = candidate.name, candidate.reason
            if not reason:
                reason = f"its effect raises the log marginal likelihood by {self.gains[name]:.1f}"
                if self.gains[name] < self._variable_threshold:
                    reason = (
                        "it is in an interaction" if self.is_kept(name) else "it shows no signal"
                    )
            is_kept = candidate.term and self.is_kept(name)
            notes.append(f"{name}: {'kept' if is_kept else 'dropped'}, as {reason}.")
        return notes + [
            f"{first} by {second}: added, with a gain of {gain:.1f} in screening."
            for (first, second), gain in self.pairs.items()
        ]

    def _admit_pairs(
        self, evidence: Evidence, indices: dict[str, int], variable_count: int
    ) -> None:
        limit = np.inf if self.max_interactions is None else self.max_interactions
        effects = evidence.state.specification.design.effects
        monotone = {c.name for c in self.template.candidates if c.is_monotone}
        names = [
            name
            for name, index in indices.items()
            if name not in monotone
            and (
                len(effects[index][1].names) <= _MAX_PAIRED_LEVELS
                or effects[index][0].kind == "smooth"
            )
        ]
        pairs = [
            pair
            for pair in combinations(names, 2)
            if pair not in self.pairs and not any({*pair} <= c for c in self.template.crossed)
        ]
        if not pairs or len(self.pairs) >= limit:
            return
        gains = evidence.compute_pair_gains(
            [(indices[a], indices[b]) for a, b in pairs], self.progress
        )
        threshold = max(_MIN_PAIR_GAIN, np.log(variable_count * (variable_count - 1) / 2))
        ranked = sorted(zip(gains, pairs, strict=True), reverse=True)
        for gain, pair in ranked[: int(min(_PAIRS_PER_ROUND, limit - len(self.pairs)))]:
            if gain > threshold:
                self.pairs[pair] = gain

    def _format_pair(self, pair: Pair) -> str:
        bins = f", bins={_FINE_GRID_BANDS}" * (self.pairs[pair] > _FINE_GRID_GAIN)
        texts = {candidate.name: candidate.text for candidate in self.template.candidates}
        return f"smooth({texts[pair[0]]}, {texts[pair[1]]}{bins})"
