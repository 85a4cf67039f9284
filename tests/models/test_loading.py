import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.detr import write_quick_detr

from vidgraph.models.loading import describe_perception, resolve_perception
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError

RESOLVE = """
import sys
from vidgraph.models.loading import resolve_perception
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import VidgraphError
try:
    print(resolve_perception(Config(), ["visual"]).fingerprint["weights"], "torch" in sys.modules)
except VidgraphError as error:
    print(type(error).__name__, error)
"""


def resolve_against(port, **environment):
    """In a new process, since the hub's client reads its settings on import."""
    endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"}
    done = subprocess.run(
        [sys.executable, "-c", RESOLVE],
        env=os.environ | endpoint | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stderr == ""
    return done.stdout


@pytest.fixture
def refusing_port():
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        yield never_listening.getsockname()[1]


@pytest.fixture
def folder(tmp_path):
    return write_quick_detr(tmp_path / "detr")


def replace_file(path, data):
    path.unlink()  # it may be a link into the hub's cache
    path.write_bytes(data)


def test_the_default_has_cocos_80_classes_in_one_spelling():
    names = list(resolve_perception(Config(), []).detector.spec.classes.values())
    assert (len(names), names[0], names[-1]) == (80, "person", "toothbrush")
    assert "traffic_light" in names
    assert not {"n/a", "hat", "street_sign"} & set(names)


def test_cached_weights_need_neither_the_network_nor_torch(refusing_port):
    resolve_perception(Config(), [])
    assert resolve_against(refusing_port) == "facebook/detr-resnet-50 False\n"


def test_an_unreachable_hub_is_one_line_without_retries(refusing_port, tmp_path):
    (line,) = resolve_against(refusing_port, HF_HUB_CACHE=str(tmp_path)).splitlines()
    assert line.startswith("SetupError Cannot download facebook/detr-resnet-50")


@pytest.mark.parametrize(
    "code, expected",
    [
        ("RepoNotFound", "neither a folder here nor a model"),
        ("EntryNotFound", "has no config.json"),
    ],
)
def test_a_model_that_the_hub_lacks_is_a_wrong_call(tmp_path, code, expected):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (line,) = resolve_against(server.server_port, HF_HUB_CACHE=str(tmp_path)).splitlines()
        server.shutdown()
    assert line.startswith("UsageError") and expected in line


def test_a_fingerprint_holds_only_what_the_run_uses():
    detector = {"detector": "detr", "weights": "facebook/detr-resnet-50"}
    assert describe_perception(Config(), ["motion"]) == detector
    assert describe_perception(Config(tracks="t"), ["union"]) == detector | {"union_grid": "1"}
    assert list(describe_perception(Config(tracks="t", i3d_weights="inflated"), ["i3d"])) == [
        "i3d_weights"
    ]
    assert resolve_perception(Config(tracks="t"), ["motion"]).detector is None


def test_a_folders_fingerprint_follows_its_content_and_not_its_place(folder, tmp_path):
    def describe(path):
        return describe_perception(Config(weights=path), [])

    before = describe(folder)
    assert describe(folder / "model.safetensors") == before
    assert describe(folder.rename(tmp_path / "moved")) == before
    assert describe(write_quick_detr(tmp_path / "larger", short_side=320)) != before


def test_a_folders_weights_travel_with_the_source(folder):
    size = (folder / "model.safetensors").stat().st_size
    sent = pickle.dumps(resolve_perception(Config(weights=folder), []))
    shutil.rmtree(folder)
    assert len(pickle.loads(sent).detector.tensors()) == size


def test_a_config_saved_with_a_byte_order_mark_reads_the_same(folder):
    before = resolve_perception(Config(weights=folder), []).detector.spec
    replace_file(folder / "config.json", b"\xef\xbb\xbf" + (folder / "config.json").read_bytes())
    assert resolve_perception(Config(weights=folder), []).detector.spec == before


@pytest.mark.parametrize(
    "name, data, message",
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "cut short"),
        ("model.safetensors", b"", "cut short"),
        ("config.json", b"{", "damaged"),
        ("config.json", b"[]", "damaged"),
        ("config.json", json.dumps({"model_type": "rt_detr"}).encode(), "model_type='rt_detr'"),
        ("config.json", json.dumps({"id2label": {"95": "cat"}}).encode(), "91 classes"),
        ("preprocessor_config.json", b'{"size": {"height": 8, "width": 8}}', "shortest_edge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(folder, name, data, message):
    replace_file(folder / name, data)
    with pytest.raises(UsageError, match=message):
        resolve_perception(Config(weights=folder), [])


def test_a_wrong_path_or_setting_is_refused(tmp_path):
    (tmp_path / "model_final.pth").touch()
    for config, message in [
        (Config(weights=tmp_path / "absent"), "neither a folder nor a hub name"),
        (Config(weights=tmp_path), "has no config.json"),
        (Config(weights=tmp_path / "model_final.pth"), "--detector faster-rcnn"),
        (Config(detect={"class_names": ["cat"]}), "are for --detector faster-rcnn"),
    ]:
        with pytest.raises(UsageError, match=message):
            resolve_perception(config, [])
