import sys

import pytest
from support.corpora import write_sample

import vidgraph
from vidgraph.cli.main import main


@pytest.fixture(scope="session")
def sample_out(tmp_path_factory):
    # Brackets are a glob to DuckDB, and `key=value` is a partition.
    return write_sample(tmp_path_factory.mktemp("sample") / "kind=out [1] it's")


@pytest.fixture(scope="session")
def sample(sample_out):
    return vidgraph.open(sample_out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process. Returns its exit status, output and error output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vidgraph", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
