import json
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import run_cli
from PIL import Image
from scipy import stats
from synthetic_results import make_result, save_all
from toy import Centroid, make_toy

import fewdiv
from fewdiv.data.importer import remove_data
from fewdiv.data.labels import Factor, Labels
from fewdiv.data.writer import write_store
from fewdiv.leaderboard.reading.sources import gather
from fewdiv.leaderboard.report.figures import WRONG, class_rows
from fewdiv.leaderboard.report.report import QueryClasses, Report
from fewdiv.leaderboard.report.runs import choose_runs
from fewdiv.leaderboard.rows.entries import Selection
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite


class RedOnly(Centroid):
    def predict(self, support, labels, query):
        red = torch.tensor([1.0, 0, 0])[:, None, None]
        return super().predict(support * red, labels, query * red)


@pytest.fixture(autouse=True)
def no_shipped_results(monkeypatch):
    """Reading them would take most of each test's time."""
    monkeypatch.setattr(
        "fewdiv.leaderboard.reading.sources.gather", lambda paths: gather(paths, shipped=False)
    )


def report(*arguments):
    code, out, err = run_cli("report", *arguments, "--json")
    assert code == 0, err
    (found,) = json.loads(out)["reports"]
    return found


def half_width(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_it_finds_the_factor_that_a_method_cannot_see():
    make_toy()
    results = fewdiv.evaluate(RedOnly, "toy-single", episodes=60, seeds=[0, 1], shots=[1, 5])
    found = report("RedOnly", "--suite", "toy-single")
    green, red = found["by_factor"]
    assert (green["factor"], red["factor"], red["accuracy"]) == ("green", "red", 100)
    assert abs(green["accuracy"] - 50) < 8 and found["by_pair"] == [] and found["seeds"] == [0, 1]

    frames = [result.to_pandas() for result in results if result.shots == 5]
    by_seed = [frame.accuracy[frame.task.str.startswith("green")].to_numpy() for frame in frames]
    pooled = np.concatenate(by_seed)
    assert (green["episodes"], green["accuracy"]) == (len(pooled), pytest.approx(pooled.mean()))
    intervals = half_width(pooled), half_width([seed.mean() for seed in by_seed])
    assert (green["ci95_episodes"], green["ci95_seeds"]) == pytest.approx(intervals)
    assert green["ci95"] == pytest.approx(max(intervals))
    assert {row["shots"]: row["accuracy"] for row in found["by_shots"]} == {
        shots: pytest.approx(np.mean([result.accuracy for result in results if result.shots == shots]))
        for shots in (1, 5)
    }
    assert [episode["accuracy"] for episode in found["worst_episodes"]] == sorted(pooled)[:6]


def test_differences_are_paired_on_the_seeds_that_both_have():
    make_toy(test_factors=("red", "green", "blue"))
    ours, _ = fewdiv.evaluate(RedOnly, "toy-and", episodes=40, seeds=[0, 1])
    (theirs,) = fewdiv.evaluate(Centroid, "toy-and", episodes=40)
    found = report("RedOnly", "--suite", "toy-and", "--against", "Centroid")
    assert found["seeds"] == [0] and len(found["by_pair"]) == 3
    gaps = ours.episode_accuracies() - theirs.episode_accuracies()
    for row in found["by_factor"] + found["by_pair"]:
        names = row.get("factors") or [row["factor"]]
        chosen = gaps[[set(names) <= set(factors) for factors in ours.task_factors()]]
        assert (row["difference"], row["difference_ci95"]) == pytest.approx(
            (chosen.mean(), half_width(chosen))
        )
        assert row["accuracy"] - row["against"] == pytest.approx(row["difference"])
    out = run_cli("report", "RedOnly", "--suite", "toy-and", "--against", "Centroid").out
    overall = f"{gaps.mean():+.1f} ± {half_width(gaps):.1f} *"
    assert overall in out and "RedOnly's accuracy minus Centroid's" in out and "green + blue" in out


@pytest.mark.parametrize("suite", ["toy", "toy-single", "toy-and"])
def test_the_captions_are_the_pictures_true_values(suite):
    store = make_toy()
    (result,) = fewdiv.evaluate(RedOnly, suite, episodes=20)
    (runs,), _ = choose_runs(["RedOnly"], gather(shipped=False), Selection([suite]))
    for worst in Report(runs, 8).worst:
        names = result.task_factors()[worst.number]
        rows = class_rows(worst, worst.episodes)
        for label, row in enumerate(rows):
            for cell in row.support + row.queries:
                # A toy image's brightness in a channel is 60 times that factor's level, and up to 40 more.
                colour = store.images(np.array(cell.row))[1:].mean((0, 1)) // 60
                levels = [int(colour[("red", "green").index(name)]) for name in names]
                assert cell.caption.split("\n")[: len(names)] == list(map(str, levels))
                assert " and ".join(map("{}={}".format, names, levels)) in row.rule
            for cell in row.queries:
                place = worst.episodes.query[worst.number].tolist().index(cell.row)
                predicted = result.predicted()[worst.number, place]
                assert cell.caption.endswith(f"predicted {predicted}")
                assert (cell.frame == WRONG) == (predicted != label)
        assert sum(cell.frame != WRONG for row in rows for cell in row.queries) == worst.accuracy / 10


def test_the_folder_takes_any_text_and_does_without_pictures_whose_data_is_gone(tmp_path):
    toy = make_toy()
    factors = (Factor("$a^$", ("$\\x$", "<b>", "1,000")), *toy.labels.factors[1:])
    labels = Labels(factors, toy.labels.values, toy.labels.train, toy.labels.val, toy.labels.test)
    rows = np.arange(len(labels.values))
    blocks = [(rows, toy.images(rows), rows)]
    write_store("odd", labels, blocks, image_size=16, kind="other", test_factors=("$a^$", "green"))
    fewdiv.evaluate(RedOnly, "odd-and", episodes=5)
    out = tmp_path / "report"
    found = report("RedOnly", "--suite", "odd-and", "--out", out, "--worst", 1)
    assert json.loads((out / "report.json").read_text())["reports"] == [found]
    for name in ("factors", "pairs", "shots", "worst"):
        assert np.asarray(Image.open(out / f"odd-and-{name}.png")).std() > 0

    remove_data("odd")
    code, text, err = run_cli("report", "RedOnly", "--suite", "odd-and", "--out", out)
    assert code == 0 and "No pictures" in err and not (out / "odd-and-worst.png").exists()
    assert "$a^$=#" in text and "your own data" in text


def test_a_users_set_is_not_reported_as_a_challenge_suite():
    make_toy("cards")
    fewdiv.evaluate(RedOnly, "cards-single", episodes=2)
    assert report("RedOnly", "--suite", "cards-single")["own_data"]
    code, _, err = run_cli("report", "RedOnly", "--suite", "challenge")
    assert code == 2 and "has no results" in err


def test_it_takes_the_highest_budget_and_names_what_is_missing(tmp_path):
    make_toy()
    for budget in ("quick", "smoke"):
        fewdiv.evaluate(RedOnly, "toy", episodes=1, budget=budget)
    fewdiv.evaluate(Centroid, "toy", episodes=1, seeds=1)
    assert report("RedOnly", "--suite", "toy")["budget"] == "quick"
    assert report("RedOnly", "--suite", "toy", "--budget", "smoke")["overall"]["ci95"] is None
    (tmp_path / "file").touch()
    for arguments, message in {
        ("--shots", 3): "no results with --suite toy --shots 3",
        ("--split", "val"): "no results with --suite toy --split val",
        ("--against", "Centroid"): "share no episodes",
        ("--out", tmp_path / "file"): "Give --out a folder",
    }.items():
        code, _, err = run_cli("report", "RedOnly", "--suite", "toy", *arguments)
        assert code == 2 and message in err


def test_classes_are_scored_and_confused_as_a_plain_count_has_it(tmp_path):
    store = make_toy(test_factors=("red", "blue"))
    (ours,) = fewdiv.evaluate(RedOnly, "toy-single", episodes=40, ways=3)
    fewdiv.evaluate(Centroid, "toy-single", episodes=40, ways=3)
    episodes = suite_episodes(get_suite("toy-single"), store.labels, ways=3, count=40)
    expected, right, asked = Counter(), np.zeros(40), np.zeros(40)
    for index, (factor,) in enumerate(ours.task_factors()):
        level = store.labels.values[:, store.labels.columns([factor])[0]]
        level_of = dict(zip(episodes.support_labels[index], level[episodes.support[index]], strict=True))
        for row, label in zip(episodes.query[index], ours.predicted()[index], strict=True):
            expected[f"{factor}={level[row]}", f"{factor}={level_of[label]}"] += 1
            if (factor, level[row]) == ("blue", 1):
                asked[index] += 1
                right[index] += level_of[label] == 1

    arguments = "RedOnly", "--suite", "toy-single", "--against", "Centroid", "--worst", 0
    found = report(*arguments, "--out", tmp_path)
    assert {(each["class"], each["predicted"]): each["queries"] for each in found["confusion"]} == expected
    by_class = {each["class"]: each for each in found["by_class"]}
    assert [by_class[f"red={level}"]["accuracy"] for level in range(3)] == [100] * 3
    share, blue = right.sum() / asked.sum(), by_class["blue=1"]
    of_rival = report("Centroid", "--suite", "toy-single")["by_class"]
    (rival,) = (each["accuracy"] for each in of_rival if each["class"] == "blue=1")
    assert (blue["accuracy"], blue["difference"]) == pytest.approx((100 * share, 100 * share - rival))
    right, asked = right[asked > 0], asked[asked > 0]
    error = np.sqrt(((right - share * asked) ** 2).sum() / (len(asked) - 1) / len(asked)) / asked.mean()
    assert blue["ci95"] == pytest.approx(100 * error * stats.t.ppf(0.975, len(asked) - 1))
    assert {"toy-single-classes.png", "toy-single-confusion.png"} <= {
        path.name for path in tmp_path.iterdir()
    }

    lines = [line.split() for line in run_cli("report", *arguments).out.splitlines()]
    assert ["2", "blue=1", *(str(expected["blue=1", f"blue={level}"]) for level in range(3)), *"000"] in lines
    remove_data("toy")
    assert "No accuracy by class" in run_cli("report", *arguments).err


def test_a_matrix_of_many_classes_shows_the_most_confused_and_what_had_no_answer():
    true = np.arange(30).repeat(3)[None]
    predicted = true.copy()
    predicted[0, -3:] = 25, 25, 30
    rows, columns, counts = QueryClasses([f"c{place}" for place in range(30)], true, predicted).matrix()
    assert (len(rows), rows[-2:], columns[-1]) == (20, ["c25", "c29"], "(no answer)")
    assert counts[-1, -3:].tolist() == [2, 0, 1]


def test_two_tied_episodes_claim_no_certainty(home):
    save_all([make_result("a", 1.0, count=2), make_result("b", 0.0, count=2)], home / "results")
    out = run_cli("report", "a", "--against", "b", "--suite", "room-object", "--worst", 0).out
    assert "100.0 (too uncertain)" in out and "± 0.0" not in out and ") *" not in out
    assert "cannot tell" in run_cli("compare", "a", "b").out
