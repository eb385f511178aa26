"""`fewdiv data add`, `set-val` and `export`, which `cli/data.py` lists among its own commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fewdiv.errors import InputError, unknown

app = typer.Typer()


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="A name for the new data set and its suite.")],
    test_factors: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The columns that the suite tests. Class folders and exports need none."
        ),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder, zip or tar of images.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table, one row an image. Default: metadata.csv, or class folders.",
        ),
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="ID|DIR", help="A Hugging Face data set, an export, or any folder.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME", help="The configuration of --dataset.")
    ] = None,
    split_by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Keep each of its values on one side of splits and episodes."),
    ] = None,
    shared_groups: Annotated[
        bool, typer.Option("--shared-groups", help="Let queries share a --split-by value with their support.")
    ] = False,
    test_fraction: Annotated[float, typer.Option(help="The share of the images that is tested.")] = 0.25,
    factors: Annotated[
        str | None, typer.Option(metavar="C,D", help="The untested factors. Default: every other column.")
    ] = None,
    bins: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=N", help="Cut a column of numbers into N bins.")
    ] = None,
    file_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of images, if several could be.")
    ] = None,
    keep_case: Annotated[
        bool, typer.Option("--keep-case", help="Treat A and a as different labels.")
    ] = False,
    as_text: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns to read as written, so that 01 and 1 differ.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="That of a table which is not UTF-8, such as cp1251.")
    ] = None,
    drop_duplicates: Annotated[
        bool, typer.Option("--drop-duplicates", help="Leave out copies across the splits and within a class.")
    ] = False,
    image_size: Annotated[
        int | None, typer.Option(help="The stored side in pixels. Default: the images' own, up to 128.")
    ] = None,
    kind: Annotated[str, typer.Option(help="What methods are told: faces, curated or other.")] = "other",
) -> None:
    """Make a suite from your own images and labels."""
    from fewdiv.own_data.add import add_data

    added = add_data(
        name,
        images,
        labels,
        test_factors=test_factors,
        dataset=dataset,
        config=config,
        factors=factors,
        split_by=split_by,
        test_fraction=test_fraction,
        bins=dict(map(_bins, bins or [])),
        file_column=file_column,
        keep_case=keep_case,
        as_text=as_text,
        encoding=encoding,
        drop_duplicates=drop_duplicates,
        image_size=image_size,
        kind=kind,
        shared_groups=shared_groups,
    )
    print(f"{added}\nRun it with `fewdiv eval --method dress --suite {added.runnable_suite}`.")


def _bins(setting: str) -> tuple[str, int]:
    column, _, count = setting.rpartition("=")
    if not column or not count.strip().isdecimal():
        raise InputError(f"--bins takes a column and a number, such as age=5, not {setting!r}.")
    return column, int(count)


@app.command("set-val")
def set_val(
    name: Annotated[str, typer.Argument(help="A data set that you added.")],
    factors: Annotated[str, typer.Argument(metavar="tested|all", help="The factors that `val` asks about.")],
) -> None:
    """Choose what `val` of your suite asks about. Its test episodes, fits and results stay."""
    from fewdiv.data.writer import set_val_factors

    if factors not in ("tested", "all"):
        raise unknown("choice of factors", factors, ("tested", "all"))
    set_val_factors(name, factors == "tested")
    print(f"`val` of {name} now asks about {'the tested' if factors == 'tested' else 'all'} factors.")


@app.command()
def export(
    name: Annotated[str, typer.Argument(help="The suite, or its data set.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    terms: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For the card: the licence, and whom to credit.")
    ] = None,
) -> None:
    """Write a suite as a Hugging Face data set, from which others get the same episodes."""
    from fewdiv.own_data.sharing.export import export_data

    manifest = export_data(name, out, terms)
    print(f"Exported {manifest.suite} to {out}, fingerprint {manifest.fingerprint[:12]}.")
    print(f"Others add it with `fewdiv data add {manifest.suite} --dataset {shlex.quote(str(out))}`.")
