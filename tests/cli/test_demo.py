from support.corpora import PARK, video_tables
from support.outputs import write_output

from vidgraph.cli.demo import holds_only


def test_only_an_earlier_demo_may_be_updated(tmp_path):
    clip, out = str(tmp_path / "bikes.mp4"), str(tmp_path / "out")
    assert not holds_only(out, clip)
    write_output(out, [video_tables("bikes", clip, PARK)])
    assert holds_only(out, clip)
    write_output(out, [video_tables("mine", tmp_path / "mine.mp4", PARK)])
    assert not holds_only(out, clip)
