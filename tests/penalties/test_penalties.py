"""Each proximal operator, and each alpha_max, against cvxpy on random problems."""

from itertools import combinations, pairwise

import cvxpy as cp
import numpy as np
import pytest

from smurfpy.penalties.chain import Chain
from smurfpy.penalties.composite import CompositePenalty
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.graph import Graph
from smurfpy.penalties.group import Group, GroupAddOn
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.norms import Norms
from smurfpy.penalties.trend import Trend
from tests.by_hand import EXACT

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
SIZE = 12


def draw_costs(rng, count, zeros=0.2):
    """With ties and zeros."""
    drawn = np.where(rng.random(count) < 0.5, 1.0, rng.lognormal(0, 1, count))
    return drawn * (rng.random(count) >= zeros)


def make_edges(rng, pairs, direction=0):
    low, high = np.array(list(pairs)).T
    return Edges.between(high, low, draw_costs(rng, len(low)), direction)


def make_chain(rng, direction=0):
    return make_edges(rng, pairwise(range(SIZE)), direction)


def draw_map(rng):
    tree = [(rng.integers(node), node) for node in range(1, SIZE)]
    return make_edges(rng, {*tree, *(tuple(sorted(rng.choice(SIZE, 2, False))) for _ in range(8))})


def add_ground_edges(rng, edges, cost):
    return Edges.join([edges, Edges.to_ground(rng.choice(SIZE, len(cost), False), cost)])


def make_trend(rng, direction):
    ends = Edges.to_ground(np.array([0, SIZE - 1]), draw_costs(rng, 2))
    signs = Edges.to_ground(np.arange(SIZE * abs(direction)), 0.0, direction)
    return Trend(SIZE, Edges.join([make_chain(rng), ends, signs]))


def make_groups(rng):
    starts, stops = np.array([0, 1, 5]), np.array([1, 5, SIZE])
    return Group(Norms(starts, stops, draw_costs(rng, 3), draw_costs(rng, SIZE, 0.1)))


PENALTIES = {
    "lasso": lambda r: Lasso(np.append(draw_costs(r, SIZE - 1), np.inf)),
    "elastic net": lambda r: Lasso(draw_costs(r, SIZE), draw_costs(r, SIZE)),
    "ridge": lambda r: Lasso(np.zeros(SIZE), draw_costs(r, SIZE)),
    "groups": make_groups,
    "chain": lambda r: Chain(SIZE, make_chain(r)),
    "increasing chain": lambda r: Chain(SIZE, make_chain(r, 1)),
    "decreasing chain": lambda r: Chain(SIZE, make_chain(r, -1)),
    "all pairs": lambda r: Graph(SIZE, make_edges(r, combinations(range(SIZE), 2))),
    "map": lambda r: Graph(SIZE, draw_map(r)),
    "map with fixed levels": lambda r: Graph(SIZE, add_ground_edges(r, draw_map(r), [np.inf] * 3)),
    "map with lasso": lambda r: Graph(SIZE, add_ground_edges(r, draw_map(r), draw_costs(r, SIZE))),
    "monotone with lasso": lambda r: Graph(
        SIZE, add_ground_edges(r, make_chain(r, 1), draw_costs(r, SIZE))
    ),
    "monotone and fixed": lambda r: Graph(SIZE, add_ground_edges(r, make_chain(r, -1), [np.inf])),
    "trend": lambda r: make_trend(r, 0),
    "increasing trend": lambda r: make_trend(r, 1),
    "chain with group": lambda r: GroupAddOn(Chain(SIZE, make_chain(r)), 1.5),
    "map with both": lambda r: GroupAddOn(
        Graph(SIZE, add_ground_edges(r, draw_map(r), draw_costs(r, SIZE))), 0.7
    ),
    "composite": lambda r: CompositePenalty(
        [
            Lasso(draw_costs(r, 2)),
            Lasso(draw_costs(r, 3)),
            make_groups(r),
            make_groups(r),
            make_trend(r, -1),
        ]
    ),
}


def build_cvxpy_penalty(penalty, b):
    """The penalty's value and constraints, from its edges, norms and squares."""
    head, tail, rise, fall = penalty.edges
    nodes = np.eye(penalty.size + 1)[:, :-1]
    value, constraints = penalty.squares @ cp.square(b) / 2, []
    for cost, steps in ((rise, nodes[head] - nodes[tail]), (fall, nodes[tail] - nodes[head])):
        if (finite := cost < np.inf).any():
            value += cost[finite] @ cp.pos(steps[finite] @ b)
        if not finite.all():
            constraints.append(steps[~finite] @ b <= 0)
    for start, stop, weight in zip(*penalty.norms[:3], strict=True):
        value += weight * cp.norm2(cp.multiply(penalty.norms.scale[start:stop], b[start:stop]))
    return value, constraints


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", PENALTIES)
def test_prox_is_exact_from_any_warm_start(name, seed):
    rng = np.random.default_rng(seed)
    penalty = PENALTIES[name](rng)
    b = cp.Variable(penalty.size)
    value, constraints = build_cvxpy_penalty(penalty, b)
    for alpha in (0.3, 0.0, 2.0, 0.02):  # the penalty keeps its flows from one to the next
        target = rng.normal(0, 2, b.size).round(seed)
        metric = penalty.metric(draw_costs(rng, b.size, 0.1))
        objective = metric @ cp.square(b - target) / 2 + alpha * value
        cp.Problem(cp.Minimize(objective), constraints).solve(**EXACT)
        minimum, solutions = objective.value, []
        for warm_start in (np.zeros(b.size), rng.integers(-2, 3, b.size) * 1.0, -b.value):
            penalty.prox(target, metric, alpha, warm_start)
            solutions.append(warm_start)
        b.value = solutions[0]
        assert objective.value <= minimum + 1e-9 * (1 + minimum)
        assert all(not np.any(constraint.violation()) for constraint in constraints)
        assert penalty.value(b.value) == pytest.approx(value.value, rel=1e-12)
        np.testing.assert_allclose(solutions[1:], [solutions[0]] * 2, atol=1e-8)


@pytest.mark.parametrize("name", [n for n in PENALTIES if n not in ("elastic net", "ridge")])
def test_alpha_max_is_the_dual_norm_of_the_gradient(name):
    rng = np.random.default_rng(5)
    penalty = PENALTIES[name](rng)
    gradient, metric = rng.normal(size=penalty.size), penalty.metric(np.ones(penalty.size))
    # At a null fit, no direction that costs nothing lowers the loss.
    free = np.zeros(penalty.size)
    penalty.prox(-gradient, metric / metric, 1e4, free)
    gradient += free
    b = cp.Variable(penalty.size)
    value, constraints = build_cvxpy_penalty(penalty, b)
    bounds = [*constraints, value <= 1, cp.abs(b) <= 1e3]
    largest = cp.Problem(cp.Maximize(-gradient @ b), bounds).solve(**EXACT)
    assert penalty.alpha_max(gradient, metric) == pytest.approx(largest, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("direction", [0, 1, -1])
def test_minimum_cuts_and_the_dynamic_program_agree_on_long_chains(direction):
    rng, size = np.random.default_rng(0), 1500
    edges = make_edges(rng, pairwise(range(size)), direction)
    target = (rng.normal(size=size).cumsum() + direction * np.arange(size) / 3).round()
    metric, by_program, by_cuts = rng.lognormal(0, 2, size), np.zeros(size), np.zeros(size)
    graph = Graph(size, edges)
    for alpha in (30.0, 1.0, 0.01):
        Chain(size, edges).prox(target, metric, alpha, by_program)
        graph.prox(target, metric, alpha, by_cuts)
        np.testing.assert_allclose(by_cuts, by_program, atol=1e-7)


def test_clusters_are_joined_by_edges_and_not_by_equal_values_alone():
    edges = Edges.between(np.arange(1, 6), np.arange(5), np.ones(5))
    values = np.array([1.0, 1.0, 0.0, 1.0, 1.0 + 1e-15, 0.0])
    assert Chain(6, edges).clusters(values).tolist() == [0, 0, 1, 2, 3, 4]
    assert Lasso(np.ones(6)).clusters(values).tolist() == [0, 1, -1, 2, 3, -1]
