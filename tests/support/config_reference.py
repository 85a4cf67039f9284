"""The config reference in docs/running.md. Run this file to bring it up to date."""

import json
import re
from pathlib import Path

from vidgraph.schemas.config import Config
from vidgraph.schemas.settings.base import Settings

PAGE = Path(__file__).parents[2] / "docs" / "running.md"
_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def _rows(section, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.default, Settings):
            yield from _rows(type(field.default), f"{prefix}{name}.")
        else:
            default = "" if field.default is None else f"`{json.dumps(field.default)}`"
            yield f"| `{prefix}{name}` | {default.replace(chr(34), '')} | {field.description} |\n"


def updated_page():
    table = _HEADER + "".join(_rows(Config))
    return re.sub(rf"{re.escape(_HEADER)}(\|.*\n)*", lambda _: table, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(updated_page())
