"""`fewdiv episodes` and `inspect`: looking at a suite's tasks and at a method's own."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewdiv.errors import InputError

from . import flags
from .output import print_json, print_table

SHOWN_EPISODES = 8


def episodes(
    suite: flags.Suite,
    shots: Annotated[int, Option(help="Support images a class.")] = 5,
    seed: flags.Seed = 0,
    ways: flags.Ways = None,
    queries: flags.Queries = None,
    episodes: flags.Episodes = None,
    split: flags.Split = "test",
    as_json: flags.Json = False,
    png: Annotated[Path | None, Option(help="Draw the first episodes' support sets, one a row.")] = None,
) -> None:
    """Show a suite's episodes and their hash."""
    import numpy as np

    from fewdiv.data.catalog import open_store
    from fewdiv.data.labels import parse_split
    from fewdiv.pictures import save_grid
    from fewdiv.progress import note
    from fewdiv.tasks.episodes import suite_episodes
    from fewdiv.tasks.suites import get_suite

    chosen = get_suite(suite)
    part = parse_split(split)
    store = open_store(chosen.data_for(part))
    drawn = suite_episodes(
        chosen, store.labels, split=part, seed=seed, shots=shots, ways=ways, queries=queries, count=episodes
    )
    shown = range(min(len(drawn), SHOWN_EPISODES))
    if png:
        rows = np.stack([drawn.support_by_class(index).ravel() for index in shown])
        save_grid(png, store.images(rows), drawn.key.ways)
        note(f"Wrote {png}")
    records = drawn.records()
    if as_json:
        print_json({"sha256": drawn.sha256, "episodes": records})
        return
    title = f"{suite} ({split}): {len(drawn):,} episodes, {drawn.key.ways}-way {shots}-shot, seed {seed}"
    print_table(("episode", "task"), [(index, records[index]["task"]) for index in shown], title)
    print(f"\nsha256: {drawn.sha256}")


def inspect(
    method: flags.Method,
    suite: flags.Suite,
    budget: flags.Budget = "quick",
    seed: flags.Seed = 0,
    ways: flags.Ways = None,
    split: flags.Split = "test",
    settings: flags.Settings = None,
    device: flags.Device = "auto",
    out: Annotated[Path, Option(help="Folder for the pictures.")] = Path(),
) -> None:
    """Draw a method's own training tasks and masks. It trains what is not yet cached."""
    from fewdiv.pictures import save_grid
    from fewdiv.runs.fitting import as_in_fit
    from fewdiv.runs.planning import only_job
    from fewdiv.runs.settings import parse_settings

    options = parse_settings(settings or [])
    _, setup = only_job(method, suite, seed, options, budget=budget, ways=ways, split=split, device=device)
    pictures, _ = as_in_fit(setup, "inspect", lambda method, data, run: method.inspect(data, run))
    if not pictures:
        raise InputError(
            f"{setup.source.name} makes no tasks of its own. `fewdiv episodes --png` draws a suite's."
        )
    for name, grid in pictures.items():
        path = out / f"{setup.source.name}-{suite}-{name}.png"
        pixels = (grid.detach().clamp(0, 1) * 255).round().byte()
        cells = pixels.movedim(2, -1).cpu().numpy()
        groups = setup.ways if name == "tasks" else 1
        save_grid(path, cells, groups)
        print(path)
