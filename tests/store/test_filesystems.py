import pytest

from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import public_uri, resolve_uri, write_whole
from vidgraph.store.spool import MEMORY_BYTES, Spool

# Nothing connects to it: with a region and keys, making a client takes no request.
OPTIONS = "?endpoint_override=127.0.0.1:9&scheme=http&region=us-east-1"


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize("key", ["a/b.mp4", "Café 100% #1 [x].mp4", "me@home/clip?.mp4"])
@pytest.mark.parametrize("secret", ["sesame", "se/sa+me", "se%2Fsame"])
def test_a_key_is_taken_as_typed_and_credentials_are_never_shown(key, secret):
    uri = f"S3://user:{secret}@bucket/{key}{OPTIONS}"

    filesystem, path = resolve_uri(uri)

    assert (filesystem.type_name, path) == ("s3", f"bucket/{key}")
    assert public_uri(uri) == f"s3://bucket/{key}"


def test_a_refused_uri_does_not_give_its_secret_away():
    with pytest.raises(UsageError) as refusal:
        resolve_uri(f"s3://user:sesame@bucket/key{OPTIONS}&nonsense=1")

    assert "s3://bucket/key" in str(refusal.value) and "sesame" not in str(refusal.value)


def test_local_paths_are_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert resolve_uri("a:b/../out/")[1] == str(tmp_path / "out")
    assert resolve_uri(f"file://{tmp_path}/a%20b")[1] == str(tmp_path / "a b")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")

    with pytest.raises(KeyError), write_whole(*resolve_uri(tmp_path / "file")) as stream:
        stream.write(b"new")
        raise KeyError

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_spool_keeps_its_order_across_the_spill():
    spool = Spool()
    for item in range(10):
        spool.append(item, MEMORY_BYTES // 3)

    assert list(spool) == list(spool) == list(range(10))
    spool.close()
