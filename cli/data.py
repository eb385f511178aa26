"""`fewdiv data`: getting, importing, adding and removing data sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fewdiv.data.store import Store

app = typer.Typer(no_args_is_help=True, help="Get, import, add and remove data sets.")

Name = Annotated[str, typer.Argument(help="The data set, as `fewdiv data status` lists it.")]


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

    _report(import_data(name, path, partial=partial, only=only))


def _report(store: "Store") -> None:
    info = store.info
    print(
        f"{info.name}{' (partial)' if info.partial else ''}: {info.train_images:,} training and "
        f"{info.test_images:,} test images of {info.image_size} px, fingerprint {info.fingerprint[:12]}"
    )
