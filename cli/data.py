"""`fewdiv data`: getting, importing, adding, checking and removing data sets."""

from pathlib import Path
from typing import Annotated

import typer

from fewdiv.errors import InputError, RunError, unknown
from fewdiv.progress import note

from . import flags, own_data
from .output import print_json, print_table

app = typer.Typer(no_args_is_help=True, help="Get, import, add, check and remove data sets.")

Name = Annotated[str, typer.Argument(help="The data set, as `fewdiv data status` lists it.")]


@app.command()
def status(as_json: flags.Json = False) -> None:
    """Show which data sets are here, and what the others take to get."""
    from dataclasses import asdict

    from fewdiv.data.inventory import inventory
    from fewdiv.home import data_folder

    statuses = inventory()
    if as_json:
        print_json([asdict(each) for each in statuses])
        return
    rows = []
    for each in statuses:
        images = f"{each.train_images:,} / {each.test_images:,}" if each.fingerprint else ""
        on_disk = f"{each.disk_bytes / 1e9:.2f} GB" if each.disk_bytes else ""
        rows.append((each.name, each.state, images, on_disk, each.download, each.licence))
    columns = ["data set", "state", "train / test", "on disk", "download", "licence"]
    print_table(columns, rows, title=f"Data in {data_folder()}")
    for each in statuses:
        if each.problem:
            print(each.problem)
    print("Get one with `fewdiv data get NAME`, or from your own copy with `fewdiv data import NAME PATH`.")


@app.command()
def get(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Data sets, as `fewdiv data status` lists them.")
    ],
) -> None:
    """Download, verify and import data sets. An interrupted download goes on."""
    from fewdiv.data import download
    from fewdiv.data.catalog import catalog

    names = list(dict.fromkeys(name.strip() for given in names for name in given.split(",")))
    for name in names:
        if name not in catalog():
            raise unknown("data set", name, catalog())
    failed = []
    for name in names:
        try:
            print(download.get(name).info.summary())
        except (InputError, RunError) as error:
            if len(names) == 1:
                raise
            note(f"{name} failed: {error}")
            failed.append(name)
    if failed:
        raise RunError(f"Could not get {', '.join(failed)}. The causes are above.")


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
def check(
    name: Name,
    split_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The groups of your own data, if it stores none.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="The table with that column.")] = None,
) -> None:
    """Read all of a stored data set, to find damage. Of your own, count the queries that share a group."""
    from fewdiv.data.inventory import check_data
    from fewdiv.own_data.shared_groups import describe_sharing

    store = check_data(name)
    info = store.info
    since = "they were written" if info.pixels_digest else "fewdiv first read them"
    print(f"{info.summary()}. The images have not changed since {since}.")
    if not info.test_factors:
        if split_by or labels:
            raise InputError(f"--split-by and --labels are for data that you added, and {name} is fewdiv's.")
        return
    print(describe_sharing(store, split_by, labels))
    if not info.val_factors and len(info.factors) > len(info.test_factors):
        print(f"Its `val` asks about untested factors too. `fewdiv data set-val {name} tested` changes that.")


@app.command()
def remove(name: Name) -> None:
    """Delete fewdiv's copy of a data set. Your own files, fits and results stay."""
    from fewdiv.data.inventory import remove_data

    remove_data(name)
    print(f"Removed {name}.")
