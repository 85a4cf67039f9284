"""Every command on an `s3://` output, through Arrow's S3 client and a read-only loopback server."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import av
import pytest
from support.corpora import STREET, STREET_RELATIONS, film, video_tables
from support.outputs import write_output
from support.videos import write_video

import vidgraph


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        path = self.server.root / unquote(urlsplit(self.path).path).lstrip("/")
        data, status = (path.read_bytes(), 200) if path.is_file() else (b"", 404)
        if span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            data, status = data[first : last + 1], 206
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """The same output folder, opened from disk and from the server."""
    root = tmp_path_factory.mktemp("store")
    (root / "bucket").mkdir()
    write_video(root / "bucket" / "street 1.mp4", film(STREET), fps=10)
    proposals = [(0, 1, 0, 3, [0.8, 0.1, 0.1]), (2, 0, 1, 4, [0.1, 0.2, 0.7])]
    videos = [
        video_tables(name, uri, STREET, STREET_RELATIONS, proposals)
        for name, uri in (("street", "s3://bucket/street 1.mp4"), ("other", "/other.json"))
    ]
    out = write_output(root / "bucket" / "out", videos, videos_per_part=1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.root = root
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        yield vidgraph.open(out), vidgraph.open(f"s3://key:secret@bucket/out?{options}")
        server.shutdown()


@pytest.mark.parametrize(
    "ask",
    [
        lambda corpus: corpus.query("person|car move *", min_score=0.6),
        lambda corpus: corpus.query("?p ride bicycle", "car * ?p", video="street"),
        lambda corpus: corpus.sql("SELECT label, count(*) FROM tracks GROUP BY 1 ORDER BY 1"),
        lambda corpus: corpus.search("street@1:0,1"),
        lambda corpus: list(corpus.graph("street", 2).edges(data=True)),
    ],
    ids=["pattern", "join", "sql", "search", "graph"],
)
def test_answers_equal_those_from_disk(corpora, ask):
    local, remote = map(ask, corpora)
    assert len(local) and remote == local


def test_render_and_report_read_the_video_from_the_store(corpora, tmp_path):
    remote = corpora[1]
    with av.open(str(remote.render("street", tmp_path / "drawn.mp4", start_s=3))) as container:
        assert container.streams.video[0].frames == 10
    site = remote.report(tmp_path / "site").parent
    assert len(list(site.glob("media/*.mp4"))) == 1
    assert not any("secret" in page.read_text() for page in site.rglob("*.html"))
