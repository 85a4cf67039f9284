import pytest

from vidgraph.schemas.config import Config, load_config
from vidgraph.schemas.errors import UsageError


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"fsp": 3}, "unknown key 'fsp'. Did you mean 'fps'"),
        ({"link": {"max_gap": 1}}, "link: unknown key 'max_gap'. Did you mean 'max_gap_s'"),
        ({"job.cpus": 1}, "as a section: `job: {cpus: ...}`"),
        ({"detector": "dter"}, "'dter' is not valid. Did you mean 'detr'"),
        ({"features": "visual,moton"}, "'moton' is not valid. Did you mean 'motion'"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"fps": 0}, "fps: it should be greater than 0, but is 0"),
        ({"fps": float("nan")}, "fps: it should be a finite number"),
        ({"min_score": 30}, "min_score: it should be less than or equal to 1"),
    ],
)
def test_a_bad_setting_is_refused_with_the_fix(settings, message):
    with pytest.raises(UsageError, match=message):
        load_config(**settings)


def test_flags_override_the_file_key_by_key(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("fps: 2\nmin_score: 0.5\ndetect: {threshold: 0.8, union_grid: 2}\n")
    config = load_config(path, fps=None, min_score=0, detect={"union_grid": 3})
    assert (config.fps, config.min_score) == (2, 0)
    assert (config.detect.threshold, config.detect.union_grid) == (0.8, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_type_it_equals_a_clean_one(tmp_path, encoding):
    path = tmp_path / "config.yaml"
    text = "Min-Score: 0.5\r\n\r\nfeatures: Visual, motion\r\n"
    text += "detector: Faster_RCNN\r\nmodels: none\r\n"
    path.write_bytes(text.encode(encoding))
    clean = Config(min_score=0.5, features=("motion", "visual"), detector="faster-rcnn", models=())
    assert load_config(path) == clean


@pytest.mark.parametrize("text, message", [("- fps", "not a list"), ("fps: [", "not valid YAML")])
def test_a_file_that_is_no_config_is_named(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_config(tmp_path / "config.yaml")
