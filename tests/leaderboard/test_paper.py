"""Tables and figures for a paper."""

import csv
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import run_cli
from leaderboard_cells import only_table
from matplotlib.text import Text
from PIL import Image
from synthetic_results import AWKWARD, elsewhere, make_result, make_runs, save_all, write_submission

from fewdiv.leaderboard.plots.scatter import plot_style, scatter_figure
from fewdiv.leaderboard.views.tables import Cell, Column, Row, Scatter, Table

FACES = "celeba-hair", "celeba-primary", "celeba-random"
PAPER = "leaderboard", "--suite", "faces", "--with-reported", "--compact"


@pytest.fixture
def faces(results, work):
    write_submission(work / "mine", title="Mine & yours")
    write_submission(work / "dress", title="DRESS")
    runs = []
    for suite in FACES:
        fields = elsewhere(suite, "celeba", partial=True)
        runs += make_runs("mine", [0.8, 0.8], ["room-object"], **fields)
        runs += make_runs("mine", [0.9, 0.9], ["room-object"], shots=10, **fields)
        runs += make_runs("dress", [0.7, 0.7], ["room-object"], **fields)
    save_all(runs, results)
    return runs


def test_published_rows_are_an_unranked_block_of_the_same_table(faces):
    cells = only_table("--with-reported", "--shots", 5, "--method", "mine,cactus-dc,dress-no-align")
    published = {key: cell for key, cell in cells.items() if cell["track"] == "reported"}
    assert {method for method, _ in published} == {"cactus-dc", "dress-no-align"}
    assert {(cell["status"], cell["rank"], cell["bold"]) for cell in published.values()} == {
        ("reported", None, False)
    }
    values = [published["cactus-dc", suite]["value"] for suite in FACES]
    assert published["cactus-dc", "Mean of these 3"]["value"] == pytest.approx(np.mean(values))
    # The paper ran this ablation on two of the three.
    assert ("dress-no-align", "Mean of these 3") not in published


def test_the_papers_numbers_have_one_name_and_not_our_budget_or_data(faces):
    out = run_cli(*PAPER, "--format", "csv").out
    reported = [line for line in csv.DictReader(out.splitlines()) if line["track"] == "reported"]
    assert {(line["budget"], line["partial"], line["data_fingerprint"]) for line in reported} == {
        ("", "", "")
    }
    assert {line["table"] for line in reported} == {"Reported. Face suites"}
    assert {line["suite"] for line in reported} == {*FACES, ""}
    assert "published" not in run_cli(*PAPER, "--view", "all").out.lower()


def test_published_rows_stay_out_of_other_episodes_tables(results):
    mine = elsewhere("celeba-hair", "celeba-hair", own_data=True)
    save_all(
        [make_result("a", **mine), make_result("a", split="val", **elsewhere(FACES[0], "celeba"))], results
    )
    _, out, err = run_cli("leaderboard", "--with-reported")
    assert "Reported" not in out and "No reported number belongs" in err


def test_the_compact_table_has_shots_side_by_side(faces):
    lines = run_cli(*PAPER, "--format", "markdown").out.splitlines()
    grid = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")]
    mine = dict(zip(grid[0], next(line for line in grid if line[0] == "mine"), strict=True))
    assert list(mine)[:3] == ["Method", "celeba-hair, 5-shot", "celeba-hair, 10-shot"]
    for suite in FACES:
        for shots in (5, 10):
            runs = [run for run in faces if (run.method, run.suite, run.shots) == ("mine", suite, shots)]
            assert mine[f"{suite}, {shots}-shot"].startswith(f"**{np.mean([r.accuracy for r in runs]):.1f} ±")
    measured, published = (line for line in grid if line[0] == "dress")
    assert measured[2] == "–" and published[1].startswith("73.8 ±")


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_one_command_gives_one_table_that_a_paper_can_cite(faces, work):
    assert run_cli(*PAPER, "--format", "latex", "--out", "table.tex").code == 0
    (label,) = re.findall(r"\\label\{(.*)\}", (work / "table.tex").read_text())
    (work / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}See \ref{{{label}}}.\input{{table}}\end{{document}}"
    )
    for _ in range(2):
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, check=True)
    text = " ".join(subprocess.check_output(["pdftotext", "paper.pdf", "-"], encoding="utf-8").split())
    for words in (
        "See 1.",
        "Table 1: Face suites",
        "CelebA-Hair",
        "10-shot",
        "Mine & yours",
        "Reported (not",
    ):
        assert words in text
    assert "celeba-hair" not in text


def test_a_row_has_its_title_or_else_its_name_and_namesakes_are_told_apart(results, work):
    for name, title in {"a": "Two\xa0words\n", "b": "", "c": "Same", "d": "Same"}.items():
        write_submission(work / name, title=title)
        save_all([make_result(name)], results)
    text = run_cli("leaderboard", "--format", "latex", "--view", "accuracy").out
    assert re.findall(r"^(.*) \(provisional\) &", text, re.M) == ["Two words", "b", "Same (c)", "Same (d)"]


def test_every_table_has_a_label_of_its_own(results):
    save_all([make_result("a", **elsewhere(name, name)) for name in ("中", "文", AWKWARD)], results)
    text = run_cli("leaderboard", "--format", "latex", "--view", "all").out
    labels = re.findall(r"\\label\{(tab:[a-z0-9.-]+)\}", text)
    assert len(set(labels)) == text.count(r"\begin{table}")


def test_figures_are_written_as_pdf_and_png(results, work):
    save_all(make_runs("a", [0.7]) + make_runs(AWKWARD + "$", [0.8]), results)
    assert run_cli("leaderboard", "--suite", "builtin", "--figures", "plots").code == 0
    pdfs, pngs = (sorted((work / "plots").glob(f"*.{kind}")) for kind in ("pdf", "png"))
    assert [path.stem for path in pdfs] == [path.stem for path in pngs]
    assert ["room-object" in path.name for path in pdfs] == [True, False]
    assert pdfs[0].read_bytes().startswith(b"%PDF") and Image.open(pngs[0]).width == 1800


@pytest.mark.parametrize("seed", range(3))
def test_names_cover_neither_each_other_nor_a_point(seed):
    random = np.random.default_rng(seed)
    points = np.concatenate([random.uniform(50, 100, (14, 2)), random.normal(70, 0.3, (8, 2))])
    rows = [Row(f"method number {n}", "label-free", [Cell(x), Cell(y)]) for n, (x, y) in enumerate(points)]
    table = Table("compute", "T", [Column("x"), Column("y")], rows, scatter=Scatter(0, 1, "x"))
    with plot_style():
        figure = scatter_figure(table)
        figure.draw_without_rendering()
        (axes,) = figure.axes
        # An annotation's own extent takes in its line.
        boxes = [Text.get_window_extent(name) for name in axes.texts]
    assert {name.get_text(): name.xy for name in axes.texts} == {
        row.label: tuple(points[n]) for n, row in enumerate(rows)
    }
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert not any(box.count_contains(axes.transData.transform(points)) for box in boxes)


def test_a_crowded_plot_names_the_users_own_and_the_best():
    rows = [Row(f"m{n}", "label-free", [Cell(n % 7), Cell(n / 10)]) for n in range(1000)]
    rows[3] = replace(rows[3], entry=SimpleNamespace(is_own=True))
    table = Table("compute", "T", [Column("x"), Column("y")], rows, scatter=Scatter(0, 1, "x"))
    with plot_style():
        names = {name.get_text() for name in scatter_figure(table).axes[0].texts}
    assert {"m3", "m999"} <= names and len(names) <= 30
