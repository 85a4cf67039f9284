"""The report's folder. It lists the files that it wrote, and replaces or removes only those."""

import re
from collections.abc import Callable
from pathlib import Path

from vidgraph.schemas.errors import UsageError
from vidgraph.store.manifest import REPORT_MARK

# Whatever a list may have been edited to say, nothing else is removed.
_OWN_FILE = re.compile(r"index\.html|assets/\w+\.(js|css)|(videos|media)/[0-9a-f]{16}\.\w+")


class Site:
    def __init__(self, folder: Path, is_input: Callable[[Path], bool]) -> None:
        self.folder = folder
        self._list = folder / REPORT_MARK
        self._written: set[str] = set()
        self._earlier: set[str] = set()
        if self._list.is_file():
            names = filter(_OWN_FILE.fullmatch, self._list.read_text(errors="replace").split())
            self._earlier = {name for name in names if (folder / name).exists()}
            self._earlier -= {n for n in self._earlier if "media" in n and is_input(folder / n)}
        elif folder.exists() and any(not p.name.startswith(".") for p in folder.iterdir()):
            raise UsageError(
                f"{folder} is not empty and is not a vidgraph report. Choose a new or empty folder."
            )
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self, name: str) -> Path:
        """Listed before it is written, so that an interrupted report can be made again."""
        path = self.folder / name
        if name not in self._earlier:
            path.parent.mkdir(exist_ok=True)
            with self._list.open("a") as names:
                names.write(f"{name}\n")
        self._written.add(name)
        return path

    def write(self, name: str, text: str) -> Path:
        path = self.claim(name)
        path.write_text(text, encoding="utf-8")
        return path

    def remove_stale(self) -> None:
        for name in self._earlier - self._written:
            (self.folder / name).unlink(missing_ok=True)
        self._list.write_text("".join(f"{name}\n" for name in sorted(self._written)))
