import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fewdiv.leaderboard.views.ranking import leaders
from fewdiv.leaderboard.views.tables import Cell, correlate
from fewdiv.results.statistics import DIFFERENCE, effect_size, estimate, figure_text, mean_and_ci95

TRIALS, EPISODES, TRUTH = 2000, 1000, 75


def simulate(rng, seeds, suites, fit_spread, methods=1):
    """Scores [methods, seeds, suites, episodes] of equally good methods, with a true mean of 75.

    A seed's fit shifts all its suites; each seed has its own episodes, whose difficulty methods share.
    """
    fit = rng.normal(0, fit_spread, (methods, seeds, 1, 1))
    typical = rng.integers(6, 10, (seeds, suites, EPISODES))  # right answers of 10
    one_more = rng.random((methods, seeds, suites, EPISODES)) < 0.5 + fit / 20
    return 10.0 * (typical + 2 * one_more - 1)


@pytest.mark.parametrize("fit_spread", [0, 3])
@pytest.mark.parametrize(("seeds", "suites"), [(2, 1), (2, 2), (4, 1), (4, 5)])
def test_coverage_and_false_alarms(seeds, suites, fit_spread):
    rng = np.random.default_rng([seeds, suites, fit_spread])
    covered = alarms = 0
    for _ in range(TRIALS):
        a, b = simulate(rng, seeds, suites, fit_spread, methods=2)
        found = estimate(a, over_seeds=True)
        covered += abs(found.mean - TRUTH) <= found.ci95
        alarms += estimate(a - b, over_seeds=True).differs_from_zero
    print(f"coverage {covered / TRIALS:.1%}, false alarms {alarms / TRIALS:.1%}")
    assert 0.93 <= covered / TRIALS <= 0.97
    assert 0.035 <= alarms / TRIALS <= 0.065


def test_the_episode_interval_covers_one_fit_but_not_the_method():
    def coverage(fit_spread):
        rng = np.random.default_rng(fit_spread)
        found = [estimate(simulate(rng, 1, 2, fit_spread)[0], over_seeds=False) for _ in range(TRIALS)]
        return np.mean([abs(each.mean - TRUTH) <= each.ci95 for each in found])

    fixed, varying = coverage(0), coverage(3)
    print(f"coverage {fixed:.1%} for a fixed fit, {varying:.1%} when fits vary")
    assert 0.93 <= fixed <= 0.97
    assert varying < 0.7


@given(st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(1, 3))
def test_agrees_with_scipy(seed, seeds, suites):
    a, b = np.random.default_rng(seed).uniform(0, 100, (2, seeds, suites if seeds > 1 else 1, 20))
    samples = [each.mean(axis=(1, 2)) if seeds > 1 else each.ravel() for each in (a, b)]
    expected, found = stats.ttest_rel(*samples), estimate(a - b, over_seeds=True)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert (found.mean - found.ci95, found.mean + found.ci95) == pytest.approx(expected.confidence_interval())
    assert found.covers == ("seeds and episodes" if seeds > 1 else "episodes")


def test_seeds_that_tie_exactly_claim_no_certainty():
    found = estimate(np.array([[[10.0, -8, 1]], [[-8, 1, 10]]]), over_seeds=True)
    assert found.ci95 > found.ci95_episodes > 0
    assert not found.differs_from_zero


@pytest.mark.parametrize("episodes", [2, 10, 1000])
def test_episodes_that_tie_leave_open_at_least_what_the_exact_binomial_bound_does(episodes):
    found = estimate(np.full((1, 1, episodes), 100.0), over_seeds=False)
    assert 100 - found.ci95 <= 100 * stats.binomtest(episodes, episodes).proportion_ci().low
    assert found.ci95 < 0.5 or episodes < 1000


def test_no_interval_is_shown_empty_or_impossible():
    assert figure_text(78.14, 0.92, 1) == "78.1 ± 0.9"
    assert figure_text(91.5, 19.0, 1) == "91.5 [72.5, 100.0]"
    assert figure_text(3.0, 4.0, 1) == "3.0 [0.0, 7.0]"
    assert figure_text(99.86, 0.02, 1) == "99.9 ± 0.1"
    assert figure_text(90.0, 20.0, 1, DIFFERENCE) == "+90.0 [70.0, 100.0]"
    assert {figure_text(81.5, margin, 1) for margin in (84.1, 0.0, None)} == {"81.5 (too uncertain)"}


@pytest.mark.parametrize("seeds", [2, 4])
@pytest.mark.parametrize(("spreads", "gap"), [((0, 0), 0.05), ((3, 3), 0.5), ((1.5, 0), 1), ((0, 3), 1)])
def test_a_worse_method_is_hardly_ever_the_only_bold_one(seeds, spreads, gap):
    rng = np.random.default_rng(seeds)
    alone = 0
    for _ in range(TRIALS):
        shared = rng.normal(75, 12, (seeds, 1, 50))
        better, worse = (
            shared + rng.normal(0, each, (seeds, 1, 1)) + rng.normal(0, 2, shared.shape) for each in spreads
        )
        scores = {"better": better + gap, "worse": worse}
        found = {name: estimate(each, over_seeds=True) for name, each in scores.items()}
        cells = {name: Cell(each.mean, each.ci95, each.covers, each.seeds) for name, each in found.items()}
        bold = leaders(cells, lambda a, b, scores=scores: estimate(scores[a] - scores[b], over_seeds=True))
        assert max(cells, key=lambda name: cells[name].value) in bold
        alone += bold == ["worse"]
    print(f"the worse one alone is bold in {alone / TRIALS:.2%}")
    assert alone / TRIALS < 0.01


def test_degenerate_scores():
    assert estimate(np.zeros((2, 1, 5)), over_seeds=True).p_value == 1
    assert estimate(np.ones((1, 1, 1)), over_seeds=True).ci95 is None
    assert effect_size(np.zeros(5)) is None
    assert effect_size(np.array([0.0, 10, 20])) == 1


def test_correlation():
    found = correlate([1, 2, 3, 4, 5], [1, 3, 2, 5, 40])
    r = np.corrcoef([1, 2, 3, 4, 5], [1, 3, 2, 5, 40])[0, 1]
    assert (found.pearson, found.spearman) == pytest.approx((r, 0.9))
    assert found.low == pytest.approx(np.tanh(np.arctanh(r) - 1.959964 / 2**0.5))
    tied = [1, 2, 2, 4, 5], [3, 1, 4, 4, 4]
    assert correlate(*tied).spearman == pytest.approx(stats.spearmanr(*tied).statistic)
    assert correlate(*tied).high == pytest.approx(stats.pearsonr(*tied).confidence_interval().high)
    assert correlate([1, 2, 3], [1, 2, 4]) is None
    assert correlate([1, 2, 3, 4], [5, 5, 5, 5]) is None


def test_the_interval_of_independent_values():
    values = np.random.default_rng(0).normal(size=7)
    mean, ci95 = mean_and_ci95(values)
    assert (mean - ci95, mean + ci95) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert mean_and_ci95(values[:1]) == (values[0], None)
