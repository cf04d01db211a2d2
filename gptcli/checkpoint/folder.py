"""A model's folder, whose files change as a set or not at all.

A save writes its files into `.saving/`. Renaming that to `.saved/` is the moment at which the
save counts. The files then move up one by one; until all have, readers look in `.saved/` first.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gptcli.errors import GptError
from gptcli.files import flush_to_disk, remove

FORMAT_KEY, FORMAT = "gptcli_format", 1
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
STATE, SNAPSHOTS = "run.json", "snapshots"
_SAVING, _SAVED = ".saving", ".saved"
_BORROWED = ("config.json", "modules.json")  # from an adapter's base


@dataclass(frozen=True)
class Folder:
    path: Path
    base: Folder | None = None  # of an adapter: the model that it changes

    def file(self, name: str) -> Path:
        for saved in self._unfinished_saves:
            if (pending := saved / name).exists():
                return pending
        is_borrowed = self.base and name.endswith(_BORROWED) and not (self.path / name).exists()
        return self.base.file(name) if self.base and is_borrowed else self.path / name

    @cached_property
    def _unfinished_saves(self) -> list[Path]:
        """A run's adapter/ and snapshots/STEP/ are saved in one set with the run's own files."""
        roots = self.path, *self.path.parents[:2]
        return [root / _SAVED / self.path.relative_to(root) for root in roots]

    def with_bases(self) -> list[Folder]:
        return [self, *(self.base.with_bases() if self.base else [])]

    def has(self, name: str) -> bool:
        return self.file(name).is_file()

    def json(self, name: str, kind: type = dict) -> Any:
        """A JSON file's contents; empty if there is no such file."""
        if not self.has(name):
            return kind()
        try:
            contents = json.loads(self.checked(name).read_bytes())
        except (ValueError, RecursionError) as error:
            raise GptError(f"{self.file(name)} is not valid JSON: {error}.") from None
        if not isinstance(contents, kind):
            raise GptError(
                f"{self.file(name)} is damaged: it does not hold a JSON {kind.__name__}."
            )
        return contents

    def checked(self, name: str) -> Path:
        """A file that exists and holds its real contents."""
        if not self.has(name):
            raise GptError(f"{self.path} has no {name}, so it is not a whole model.")
        with (path := self.file(name)).open("rb") as stream:
            if stream.read(24).startswith(b"version https://git-lfs"):
                raise GptError(f"{path} is a Git LFS pointer. Run `git lfs pull` in that folder.")
        return path

    @property
    def is_ours(self) -> bool:
        """Whether `gpt train` made the model in it."""
        with suppress(GptError):
            return FORMAT_KEY in self.json("config.json")
        return False

    def snapshots(self) -> dict[int, Folder]:
        """The whole models that `gpt train --snapshots` kept, by step, less any deleted since."""
        steps = self.json(STATE).get("snapshots", []) if self.is_ours else []
        if not (isinstance(steps, list) and all(type(step) is int for step in steps)):
            raise GptError(f"{self.file(STATE)} is damaged: it does not list the snapshots' steps.")
        listed = {step: Folder(self.path / SNAPSHOTS / str(step)) for step in steps}
        return {step: folder for step, folder in listed.items() if folder.has("config.json")}

    def discard(self, inner: Path) -> None:
        """Remove a folder of this one's. What a crash leaves of it goes with the next save."""
        inner.rename(self.path / _SAVING)
        remove(self.path / _SAVING)

    @contextmanager
    def saving(self) -> Iterator[Path]:
        """Yield a folder to write files in. They replace their namesakes if the block succeeds."""
        self.finish_saving()
        (scratch := self.path / _SAVING).mkdir()
        try:
            usual_mode = scratch.stat().st_mode & 0o666  # safetensors would make its files private
            yield scratch
            for file in (*scratch.rglob("*"), scratch):
                if file.is_file():
                    file.chmod(usual_mode)
                flush_to_disk(file)
            scratch.rename(self.path / _SAVED)
        finally:
            self.finish_saving()

    def finish_saving(self) -> None:
        """Complete a save that counts, and clear away one that does not."""
        remove(self.path / _SAVING)
        if (saved := self.path / _SAVED).is_dir():
            flush_to_disk(self.path)
            # Other programs take a folder with config.json for a model, so that moves last.
            for file in sorted(saved.rglob("*"), key=lambda file: file.name == "config.json"):
                if file.is_file():
                    place = self.path / file.relative_to(saved)
                    place.parent.mkdir(parents=True, exist_ok=True)
                    file.replace(place)
            remove(saved)
            flush_to_disk(self.path)
