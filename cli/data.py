"""`fewdiv data`: getting, importing, adding and removing data sets."""

from pathlib import Path
from typing import Annotated

import typer

from . import flags, own_data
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


app.registered_commands += own_data.app.registered_commands


@app.command()
def remove(name: Name) -> None:
    """Delete fewdiv's copy of a data set. Your own files, fits and results stay."""
    from fewdiv.data.inventory import remove_data

    remove_data(name)
    print(f"Removed {name}.")
