import pytest
from support.corpus import write_corpus
from support.rays import faulty_ray


@pytest.fixture(scope="module")
def shared_ray():
    with faulty_ray():
        yield


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "tracks", 6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
