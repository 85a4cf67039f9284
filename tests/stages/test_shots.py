import numpy as np
import pytest
from support.videos import moving_square, read_video, scenery, write_video


def cuts(path, **options):
    return [frame.index for frame in read_video(path, **options)[1] if frame.starts_shot]


def test_the_cuts_of_real_footage(bikes_mp4):
    assert cuts(bikes_mp4, fps=25) == [30, 76, 137, 187, 242]
    assert cuts(bikes_mp4, fps=5) == [30, 80, 140, 190, 245]


def test_cuts_close_together_and_at_the_ends(tmp_path):
    lengths = (1, 20, 3, 20, 1)
    pictures = [p for seed, count in enumerate(lengths) for p in moving_square(count, seed=seed)]
    assert cuts(write_video(tmp_path / "a.mp4", pictures), fps=25) == [1, 21, 24, 44]


def test_every_slide_of_a_slide_show_is_a_shot(tmp_path):
    assert cuts(write_video(tmp_path / "a.mp4", map(scenery, range(5)), fps=1)) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "effect",
    [
        pytest.param(lambda p, i: np.full_like(p, 255) if i in (14, 15) else p, id="flash"),
        pytest.param(lambda p, i: p // 2 if i < 15 else p, id="lights on"),
        pytest.param(lambda p, i: (p * min(i / 15, 1)).astype(np.uint8), id="fade"),
        pytest.param(lambda p, i: np.roll(p, 30 * np.clip(i, 10, 18), axis=1), id="whip pan"),
        pytest.param(lambda p, i: np.roll(p, 15 * (i > 15), axis=1), id="jerk"),
        pytest.param(lambda p, i: np.roll(p, 20 * (i // 3), axis=1), id="repeated frames"),
    ],
)
def test_light_and_motion_are_not_cuts(tmp_path, effect):
    pictures = (effect(picture, index) for index, picture in enumerate(moving_square(30)))
    assert cuts(write_video(tmp_path / "a.mp4", pictures)) == []
