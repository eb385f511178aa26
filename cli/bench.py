"""`fewdiv bench`."""

from typing import Annotated

from typer import Option

from . import flags
from .output import print_json, print_table

ONLY = (
    "With commas: meta-step, evaluation, encoder, clustering, diversity; or the long memory, scale, million."
)


def bench(
    only: Annotated[str, Option(help=ONLY, show_default="the first five")] = "",
    rounds: Annotated[int, Option(min=1, help="How often each rival is timed.")] = 5,
    device: flags.Device = "auto",
    as_json: flags.Json = False,
) -> None:
    """Time the engine beside plain code and peer libraries. Needs no data."""
    from fewdiv.runs.arguments import parse_names
    from fewdiv.studies.speed import bench as speed

    report = speed.bench(parse_names(only), rounds, device)
    if as_json:
        print_json(report)
        return
    print(f"{report['device']}, {report['threads']} threads, torch {report['versions']['torch']}")
    print(f"Meta-gradient against the plain loop on the CPU, in float64: within {report['gradient_gap']:.0e}")
    for each in report["benchmarks"]:
        print(f"\n{each['name']}: {each['what']}")
        if each["timings"]:
            rows = [
                (rival, _spread(t["seconds"]), _spread(t["ratio"])) for rival, t in each["timings"].items()
            ]
            print_table(("", f"seconds: median (range) of {rounds}", "time over fewdiv's"), rows)
        for name, value in each["figures"].items():
            print(f"{name}: {value:,.4g}" if value < 1000 else f"{name}: {value:,.0f}")


def _spread(values: dict[str, float]) -> str:
    return "{median:.3g} ({min:.3g} to {max:.3g})".format(**values)
