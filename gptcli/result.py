"""What every result can do."""

import os
from pathlib import Path


class Result:
    def save(self, path: str | os.PathLike[str]) -> None:
        """As `-o` does: the name ends in .json, .csv, .npy, .svg or .html."""
        from gptcli.views.catalog import view_of
        from gptcli.views.formats import save

        save(Path(path), [view_of(self)])
