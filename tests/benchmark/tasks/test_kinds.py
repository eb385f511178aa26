"""The kinds of task `single` and `and`, against their definitions."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fewdiv
from fewdiv import InputError
from fewdiv.data.labels import Factor, Labels
from fewdiv.data.room import room_labels
from fewdiv.tasks import kinds
from fewdiv.tasks.codes import TaskCoding
from fewdiv.tasks.episodes import EpisodeKey, count_tasks, draw_episodes, suite_episodes
from fewdiv.tasks.partitions import episode_partitions
from fewdiv.tasks.suites import Suite, declared_suites, derived_suite

ROOM = room_labels()
SINGLE, AND = (declared_suites()[f"room-object-{kind}"] for kind in ("single", "and"))


def made_up(values, kind):
    """A suite that tests every column of `values`, and labels in which every image is a test image."""
    values = np.array(values)
    factors = tuple(Factor.numbered(f"f{place}", top + 1) for place, top in enumerate(values.max(0)))
    rows = np.arange(len(values))
    names = tuple(factor.name for factor in factors)
    base = Suite(
        name="mine",
        version=1,
        group="custom",
        description="",
        data="mine",
        train_data="mine",
        test_factors=names,
    )
    return derived_suite(base, kind), Labels(factors, values, rows[:0], rows[:0], rows)


def combination_names(labels, rows, task):
    """Each image's true levels of the factors that the task names, in the words of a task."""
    names = [part.split("=")[0] for part in task.split(" ")[0].split(",")]
    columns = labels.columns(names)
    return np.array(
        [
            ",".join(
                f"{labels.factors[c].name}={labels.factors[c].levels[labels.values[row, c]]}" for c in columns
            )
            for row in rows
        ]
    )


@given(st.integers(2, 4), st.integers(1, 8), st.integers(1, 6), st.integers(0, 2**31 - 1))
def test_a_single_episode_is_what_its_task_says(ways, shots, queries, seed):
    episodes = suite_episodes(SINGLE, ROOM, ways=ways, shots=shots, queries=queries, seed=seed, count=4)
    assert (episodes.query_labels == episodes.key.query_labels(4)).all()
    for index, episode in enumerate(episodes.records()):
        rows = episode["support"] + episode["query"]
        assert len(set(rows)) == ways * (shots + queries) and np.isin(rows, ROOM.test).all()
        assert np.bincount(episode["support_labels"]).tolist() == [shots] * ways
        class_names = episodes.class_names(index)
        assert sorted(class_names) == sorted(episode["task"].split(" vs ")) and "," not in episode["task"]
        assert len(set(class_names)) == ways
        expected = [class_names[label] for label in episode["support_labels"] + episode["query_labels"]]
        assert combination_names(ROOM, rows, episode["task"]).tolist() == expected


@given(st.integers(2, 9), st.integers(1, 6), st.integers(0, 2**31 - 1))
def test_an_and_episode_sets_a_target_against_even_near_misses(shots, queries, seed):
    episodes = suite_episodes(AND, ROOM, shots=shots, queries=queries, seed=seed, count=4)
    assert (episodes.query_labels == episodes.key.query_labels(4)).all()
    for index, episode in enumerate(episodes.records()):
        assert len({*episode["support"], *episode["query"]}) == 2 * (shots + queries)
        target, either = episode["task"].split(" vs ")
        near_misses = either.split(" or ")
        shared = [set(name.split(",")) & set(target.split(",")) for name in near_misses]
        assert sorted(map(sorted, shared)) == [[level] for level in sorted(target.split(","))]
        target_label = episodes.class_names(index).index(target)
        assert episodes.class_names(index)[1 - target_label] == either
        for part in ("support", "query"):
            names = combination_names(ROOM, episode[part], episode["task"])
            is_target = np.array(episode[f"{part}_labels"]) == target_label
            assert (names[is_target] == target).all()
            first, second = ((names[~is_target] == name).sum() for name in near_misses)
            assert first + second == (~is_target).sum() and abs(first - second) <= 1


@pytest.mark.parametrize("suite", ["room-object", "room-object-single", "room-object-and"])
def test_the_support_is_laid_out_in_the_order_of_the_tasks_name(suite):
    episodes = suite_episodes(declared_suites()[suite], ROOM, count=20)
    for index, episode in enumerate(episodes.records()):
        for rows, name in zip(episodes.support_by_class(index), episode["task"].split(" vs "), strict=True):
            assert set(combination_names(ROOM, rows, episode["task"])) == set(name.split(" or "))


def plain_and_partitions(factors, min_size):
    """The definition, word for word."""
    sizes, found = factors.max(0) + 1, []
    for i, j in itertools.combinations(range(factors.shape[1]), 2):
        for (a, other_a), (b, other_b) in itertools.product(
            itertools.permutations(range(sizes[i]), 2), itertools.permutations(range(sizes[j]), 2)
        ):
            target, *near = (
                (factors[:, i] == x) & (factors[:, j] == y) for x, y in ((a, b), (a, other_b), (other_a, b))
            )
            if target.sum() >= min_size and min(part.sum() for part in near) >= min_size / 2:
                found.append(np.where(target, 0, np.where(near[0] | near[1], 1, -1)).tolist())
    return found


@given(st.lists(st.integers(1, 4), min_size=2, max_size=3), st.integers(1, 7), st.integers(0, 999))
def test_and_partitions_follow_the_definition(levels, min_size, seed):
    factors = np.random.default_rng(seed).integers(-1, levels, (80, len(levels)))
    found = fewdiv.attribute_partitions(factors, min_size, kind="and")
    assert sorted(labels.tolist() for labels in found) == sorted(plain_and_partitions(factors, min_size))


def test_single_partitions_are_the_factors_with_enough_large_levels():
    factors = [[0, 0, 1], [0, 0, 1], [2, 0, -1], [2, 0, 0], [1, 1, 0]]
    found = fewdiv.attribute_partitions(factors, 2, kind="single")
    assert [labels.tolist() for labels in found] == [[0, 0, 1, 1, -1], [1, 1, -1, 0, 0]]


@pytest.mark.parametrize("suite", [SINGLE, AND], ids=["single", "and"])
def test_factors_levels_and_labels_are_drawn_uniformly(suite):
    episodes = suite_episodes(suite, ROOM, count=2000)
    factor_count = 1 if suite is SINGLE else 2
    by_factors = Counter(map(tuple, episodes.tasks[:, :factor_count]))
    assert len(by_factors) == 3 and stats.chisquare(list(by_factors.values())).pvalue > 0.001
    about_hue = episodes.tasks[episodes.tasks[:, 0] == 0]
    hues = about_hue[:, 1:] if suite is SINGLE else about_hue[:, [2, 4]]
    assert stats.chisquare(np.bincount(hues.ravel(), minlength=10)).pvalue > 0.001
    assert stats.binomtest(int(episodes.labels_by_class[:, 0].sum()), 2000).pvalue > 0.001
    # Independent queries have binomial counts.
    counts = np.bincount(episodes.query_labels.sum(axis=1), minlength=11)
    assert stats.chisquare(counts, 2000 * stats.binom.pmf(range(11), 10, 0.5)).pvalue > 0.001


def test_either_near_miss_may_have_the_odd_image():
    episodes = suite_episodes(AND, ROOM, count=300)
    keeps_the_first_level = []
    for index, (i, _, a, *_) in enumerate(episodes.tasks):
        levels = episodes.levels_of(episodes.support_by_class(index)[1], [episodes.factors[i]])
        keeps_the_first_level.append(int((levels == a).sum()))
    assert set(keeps_the_first_level) == {2, 3}
    assert stats.binomtest(keeps_the_first_level.count(2), 300).pvalue > 0.001


@pytest.mark.parametrize("kind", ["single", "and"])
def test_val_is_of_the_same_kind_over_all_factors(kind):
    first, second = (
        suite_episodes(declared_suites()[f"room-{name}-{kind}"], ROOM, split="val", count=100)
        for name in ("object", "scene")
    )
    assert first.sha256 == second.sha256 and np.isin(first.query, ROOM.val).all()
    assert len({factor for index in range(100) for factor in first.task_factors(index)}) == 6
    assert all((" or " in episode["task"]) == (kind == "and") for episode in first.records())


def test_the_smallest_classes_that_are_kept_never_run_out():
    # 15 images of the target, and 8 of each near miss; an episode of 10 like queries is 1 in 512.
    suite, labels = made_up([[0, 0]] * 15 + [[0, 1]] * 8 + [[1, 0]] * 8, "and")
    episodes = suite_episodes(suite, labels, count=1500)
    assert np.isin(episodes.query_labels.sum(axis=1), (0, 10)).any()
    assert all(len(set(rows)) == 20 for rows in np.hstack([episodes.support, episodes.query]))


def test_with_many_ways_a_small_class_repeats_queries_and_never_its_support():
    suite, labels = made_up(np.arange(6).repeat(3)[:, None], "single")
    episodes = suite_episodes(suite, labels, ways=6, shots=1, queries=1, count=100)
    assert any(len(set(query)) < 6 for query in episodes.query)
    for index in range(100):
        assert not set(episodes.support[index]) & set(episodes.query[index])
        level_of_label = labels.values[episodes.support[index][episodes.support_labels[index].argsort()], 0]
        assert (labels.values[episodes.query[index], 0] == level_of_label[episodes.query_labels[index]]).all()


@pytest.mark.parametrize("kind", ["pair", "single", "and"])
def test_a_thousand_long_tailed_levels(kind):
    values = np.random.default_rng(0).zipf(1.3, (100_000, 2)) % 1000
    suite, labels = made_up(values, kind)
    episodes = suite_episodes(suite, labels, count=50)
    coding = TaskCoding(kind, (1000, 1000), 2)
    codes = coding.unpack(episodes.result_fields()["tasks"], 50)
    for index, task in enumerate(coding.tasks(codes)):
        assert tuple(coding.factors(codes)[index]) == task.factors
        for rows, combinations in zip(episodes.support_by_class(index), task.classes, strict=True):
            assert set(map(tuple, values[rows][:, task.factors])) == set(combinations)


@pytest.mark.parametrize("levels", [(5,), (3, 3), (4, 2, 3, 5), (2, 2, 3, 1)])
def test_the_factors_of_every_pair_code(levels):
    coding = TaskCoding("pair", levels, 3)
    codes = np.arange(coding.bound)
    assert coding.factors(codes).tolist() == [list(task.factors) for task in coding.tasks(codes)]


def test_tasks_are_counted():
    counts = {
        kind: count_tasks(ROOM, ROOM.test, ["scale", "shape"], kind) for kind in ("pair", "single", "and")
    }
    assert counts == {"pair": 7 * 4, "single": 28 + 6, "and": 8 * 7 * 4 * 3}
    assert count_tasks(ROOM, ROOM.test, ["shape"], "and") == 0


@pytest.mark.parametrize("kind", ["single", "and"])
def test_training_episodes_keep_their_kind_and_get_classes_that_are_large_enough(kind):
    factors = np.array([[0, 0]] * 20 + [[0, 1]] * 20 + [[1, 0]] * 20 + [[2, 2], [2, 0], [0, 2]] * 3)
    partitions = episode_partitions(fewdiv.attribute_partitions(factors, 1, kind=kind), 2, 5, 5)
    drawn = draw_episodes(partitions, EpisodeKey("training", 1, "train", 2, 5, 5, 0), range(100))
    assert len(set(drawn.query_labels.sum(axis=1))) > 5
    assert all(len(set(rows)) == 20 for rows in np.hstack([drawn.support, drawn.query]))


@pytest.mark.parametrize(
    ("suite", "shape", "message"),
    [
        (AND, {"ways": 3}, "has 2 classes.* not 3"),
        (AND, {"shots": 1}, "2 shots or more, to show both near misses"),
        (AND, {"shots": 500}, r"need 510 images a class.* has \d+\. Lower.* room-object-single has tasks"),
        (SINGLE, {"ways": 11}, "no task with 11 classes. Lower --ways.$"),
    ],
)
def test_an_impossible_shape_says_why(suite, shape, message):
    with pytest.raises(InputError, match=message):
        suite_episodes(suite, ROOM, **shape)


def test_labels_without_tasks_say_why():
    with pytest.raises(InputError, match=r"no combination .* has both near misses.* mine-single has tasks"):
        suite_episodes(*made_up([[0, 0], [1, 1]] * 20, "and"))
    with pytest.raises(InputError, match=r"need 15 images a class.* has 12\. Lower --shots or --queries\.$"):
        suite_episodes(*made_up([[0]] * 30 + [[1]] * 12, "single"))


def test_a_kind_of_task_needs_only_its_class_and_a_line_in_the_table(monkeypatch, room):
    class Last(kinds.SinglePartitions):
        task_kind = "last"
        summary = "the last factor alone"

        def choose(self, number):
            return len(self) - 1

    for table in (kinds.KINDS, kinds.DERIVED_KINDS):
        monkeypatch.setitem(table, "last", Last)
    (result,) = fewdiv.evaluate("pixel-ridge", "room-object-last", episodes=5)
    stored = fewdiv.load_result(result.path)
    assert (stored.task_kind, set(stored.task_factors())) == ("last", {("shape",)})
