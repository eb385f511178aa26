"""A list of results that prints as a table. It needs no torch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..grouping import grouped
from ..identity.row import EntryKey, versions_to_show
from ..results.result import Result

if TYPE_CHECKING:
    import pandas


class Results(list[Result]):
    """A list of results. `skipped` names each suite that did not run, with the reason."""

    def __init__(self, results: Iterable[Result] = (), skipped: Iterable[dict[str, str]] = ()) -> None:
        super().__init__(results)
        self.skipped = list(skipped)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row a result, with a column for each option. One named like another column starts `option_`.

        `left_out` marks what a leaderboard of these results would not show: those of earlier code, options
        or input files, and runs that were repeated since.
        """
        import pandas

        versions = [each for row in grouped(self, EntryKey.of).values() for each in versions_to_show(row)]
        shown = {id(result) for version in versions for result in version.latest_runs}
        rows = []
        for result in self:
            row = result.summary() | {"fit_seconds": result.fit_seconds, "test_seconds": result.test_seconds}
            row["left_out"] = id(result) not in shown
            for name, value in result.options.items():
                row[f"option_{name}" if name in row else name] = value
            rows.append(row)
        return pandas.DataFrame(rows)

    def __repr__(self) -> str:
        return self._view().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._view().to_html(index=False)

    def _view(self) -> "pandas.DataFrame":
        """Of the options, only those that a run has set."""
        overridden = {name for result in self for name in result.overrides}
        presets = {name for result in self for name in result.options} - overridden
        ours = self[0].summary() if self else {}
        hidden = [f"option_{name}" if name in ours else name for name in presets]
        table = self.to_pandas().drop(columns=["episodes_sha256", "path", *hidden], errors="ignore")
        return table.drop(columns="left_out") if self and not table["left_out"].any() else table
