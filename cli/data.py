"""`fewdiv data`: getting, importing, adding and removing data sets."""

from pathlib import Path
from typing import Annotated

import typer

from fewdiv.errors import InputError

from . import flags
from .output import print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Get, import, add and remove data sets.")

Name = Annotated[str, typer.Argument(help="The data set, as `fewdiv data status` lists it.")]


@app.command()
def status(as_json: flags.Json = False) -> None:
    """Show which data sets are here, and what the others take to get."""
    from dataclasses import asdict

    from fewdiv.data.inventory import inventory
    from fewdiv.home import data_folder

    items = inventory()
    if as_json:
        print_json([asdict(item) for item in items])
        return
    rows = [
        (
            item.name,
            item.state,
            f"{item.train_images:,} / {item.test_images:,}",
            f"{item.disk_bytes / 1e9:.2f} GB",
        )
        if item.fingerprint
        else (item.name, item.state, "", "")
        for item in items
    ]
    print_table(
        ["data set", "state", "train / test", "on disk", "download", "licence"],
        [(*row, item.download, item.licence) for row, item in zip(rows, items, strict=True)],
        title=f"Data in {data_folder()}",
    )
    for item in items:
        if item.problem:
            print(item.problem)
    print("Get one with `fewdiv data get NAME`, or from your own copy with `fewdiv data import NAME PATH`.")


@app.command()
def get(name: Name) -> None:
    """Download, verify and import a data set. An interrupted download goes on."""
    from fewdiv.data import download

    print(download.get(name).info.summary())


@app.command("import")
def import_(
    name: Name,
    path: Annotated[Path, typer.Argument(help="The archive, its unpacked folder, or a folder above them.")],
    partial: Annotated[
        bool, typer.Option("--partial", help="Accept a copy with images missing. Its results are marked.")
    ] = False,
    only: Annotated[
        Path | None, typer.Option(metavar="LIST", help="Keep only the CelebA images listed in this file.")
    ] = None,
) -> None:
    """Import a data set from files that you have."""
    from fewdiv.data.importer import import_data

    print(import_data(name, path, partial=partial, only=only).info.summary())


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="A name for the new data set and its suite.")],
    test_factors: Annotated[str, typer.Option(metavar="A,B", help="The columns that the suite tests.")],
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder, zip or tar of images.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV, TSV or Parquet table, one row an image.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="ID|DIR", help="A Hugging Face data set, for images and labels.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME", help="The configuration of --dataset.")
    ] = None,
    split_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep each value of this column on one side.")
    ] = None,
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
        image_size=image_size,
        kind=kind,
    )
    print(f"{added}\nRun it with `fewdiv eval --method dress --suite {name}`.")


def _bins(setting: str) -> tuple[str, int]:
    column, _, count = setting.rpartition("=")
    if not column or not count.strip().isdecimal():
        raise InputError(f"--bins takes a column and a number, such as age=5, not {setting!r}.")
    return column, int(count)


@app.command()
def remove(name: Name) -> None:
    """Delete fewdiv's copy of a data set. Your own files, fits and results stay."""
    from fewdiv.data.inventory import remove_data

    remove_data(name)
    print(f"Removed {name}.")
