import io
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from vidgraph.models import faster_rcnn_source, i3d_source
from vidgraph.models.files import download
from vidgraph.models.state import read_state
from vidgraph.schemas.config import load_config
from vidgraph.schemas.errors import SetupError, UsageError


def torch_file(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its URL, and the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", "99" if "short" in self.path else "7")
            self.end_headers()
            self.wfile.write(b"weights")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}", asked
        http.shutdown()


def test_kinetics_weights_are_downloaded_once(server, monkeypatch):
    url, asked = server
    monkeypatch.setattr(i3d_source, "KINETICS_URL", f"{url}/I3D_8x8_R50.pyth")
    assert [i3d_source.resolve("kinetics").data for _ in range(2)] == [b"weights"] * 2
    assert asked == ["/I3D_8x8_R50.pyth"]


@pytest.mark.parametrize("name, message", [("short", "closed early"), ("absent", "404")])
def test_a_failed_download_leaves_nothing_in_the_cache(server, tmp_path, name, message):
    with pytest.raises(SetupError, match=message):
        download(f"{server[0]}/{name}.pkl")
    assert not list((tmp_path / "vidgraph").iterdir())


@pytest.mark.parametrize(
    "name, data",
    [
        ("a.safetensors", safetensors.torch.save({"w": torch.ones(2)})),
        ("a.pth", torch_file({"w": torch.ones(2)})),
        ("a.pth", torch_file({"model": {"w": torch.ones(2)}, "iteration": 9})),
        *(("a.PKL", pickle.dumps({"model": {"w": np.ones(2)}}, n)) for n in (2, 4, 5)),
    ],
    ids=["safetensors", "state", "trainer", "pickle 2", "pickle 4", "pickle 5"],
)
def test_each_format_gives_its_tensors(name, data):
    assert {key: tensor.tolist() for key, tensor in read_state(data, name).items()} == {"w": [1, 1]}


@pytest.mark.parametrize("name, save", [("a.pkl", pickle.dumps), ("a.pth", torch_file)])
def test_weights_cannot_run_code(tmp_path, name, save):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(SetupError, match="plain data"):
        read_state(save({"model": Touch()}), name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.pkl", "a.pth", "a.safetensors"])
@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>"])
def test_a_damaged_file_gets_one_line(name, data):
    with pytest.raises(SetupError, match=rf"^Cannot read the weights {name}: .+$"):
        read_state(data, name)


def test_without_detectron2_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(faster_rcnn_source, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"micromamba create .* conda-forge .* detectron2"):
        faster_rcnn_source.describe(load_config(detector="faster-rcnn"))
