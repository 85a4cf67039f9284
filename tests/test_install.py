"""vidgraph as users install it, run from outside the checkout.

The new environment borrows the installed dependencies, since PyTorch is gigabytes. It gets only
those that pyproject.toml asks for, so an import that only the `dev` extra provides fails here.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.corpus import select

CHECKOUT = Path(__file__).parents[1]


def call(*command, folder):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def runtime_distributions():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    waiting = [(text, "") for text in project["dependencies"]]
    found = {}
    while waiting:
        text, within_extra = waiting.pop()
        wanted = Requirement(text)
        if wanted.marker and not wanted.marker.evaluate({"extra": within_extra}):
            continue
        for extra in ("", *wanted.extras):
            if (wanted.name, extra) not in found:
                installed = found[wanted.name, extra] = distribution(wanted.name)
                waiting += [(text, extra) for text in installed.requires or ()]
    return found.values()


def install(source, folder):
    """Returns the new environment's `vidgraph` command."""
    environment = folder / "environment"
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    call(*pip, "install", "--no-deps", source, folder=folder)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    borrowed = {
        name: installed.locate_file(name)
        for installed in runtime_distributions()
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}
    }
    for name, path in borrowed.items():
        (packages / name).symlink_to(path)
    return environment / "bin" / "vidgraph"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT, folder=folder)
    return next(folder.glob("vidgraph-*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    source = CHECKOUT / "src"
    files = [path for path in (source / "vidgraph").rglob("*") if path.is_file()]
    expected = {path.relative_to(source).as_posix() for path in files if path.suffix != ".pyc"}

    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_installed_from_the_wheel_it_runs_a_clip_and_shows_the_result(wheel, bikes_mp4, tmp_path):
    vidgraph = install(wheel, tmp_path)

    call(vidgraph, "run", bikes_mp4, "-o", "out", "--fps", "0.5", folder=tmp_path)

    assert json.loads(call(vidgraph, "query", "out", "* * *", "--json", folder=tmp_path))
    call(vidgraph, "report", "out", "-o", "report", folder=tmp_path)
    assert "bikes" in (tmp_path / "report" / "index.html").read_text()


def test_installed_from_a_git_url_it_runs_a_clip(bikes_mp4, tmp_path, needs):
    needs((CHECKOUT / ".git").exists(), "a git checkout")
    vidgraph = install(f"git+{CHECKOUT.as_uri()}", tmp_path)

    call(vidgraph, "run", bikes_mp4, "-o", "out", "--fps", "0.5", folder=tmp_path)

    assert select(tmp_path / "out", "videos", "status") == [("done",)]
    assert select(tmp_path / "out", "relations")
