from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.frames import Frame
from vidgraph.stages import lanes

CPU = torch.device("cpu")


@pytest.fixture
def batching(monkeypatch):
    """Lanes that batch as they do on a GPU."""
    monkeypatch.setattr(lanes, "plan_lanes", lambda device: lanes.LanePlan(2, 1, 8))
    return lanes.Lanes(CPU)


def numbered_frames(heights):
    return [Frame(i, i / 5, np.full((h, 4, 3), i, np.uint8)) for i, h in enumerate(heights)]


def reader(shapes, *, memory=8):
    def read_numbers(batch, rgb):
        shapes.append(tuple(rgb.shape[:2]))
        if len(rgb) > memory:
            raise torch.OutOfMemoryError
        return rgb[: len(batch), 0, 0, 0].tolist()

    return read_numbers


def test_batches_fill_across_sizes_in_few_shapes_and_keep_the_order(batching):
    shapes = []
    assert batching.map(reader(shapes), numbered_frames([2, 2, 6] * 5 + [2])) == list(range(16))
    assert sorted(shapes) == [(4, 2), (8, 2), (8, 6)]


def test_batches_shrink_for_good_when_memory_runs_out(batching):
    frames, later = numbered_frames([2] * 21), []
    assert batching.map(reader([], memory=3), frames) == list(range(21))
    assert batching.map(reader(later, memory=3), frames) == list(range(21))
    assert max(later) == (2, 2)


def test_no_memory_for_one_frame_is_a_clear_error(batching):
    with pytest.raises(SetupError, match="too little free memory"):
        batching.map(reader([], memory=0), numbered_frames([2] * 3))


def test_large_pictures_go_in_smaller_batches(batching, monkeypatch):
    monkeypatch.setattr(lanes, "_MOST_PIXELS_PER_BATCH", 3 * 8)
    shapes = []
    batching.map(reader(shapes), numbered_frames([2, 2, 2, 2, 100]))
    assert sorted(shapes) == [(1, 100), (2, 2), (2, 2)]


def test_lanes_use_one_core_each_and_leave_other_threads_theirs():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        pool = lanes.Lanes(CPU)
        counts = pool.map(lambda *_: [torch.get_num_threads()], numbered_frames([2] * 9))
        assert (pool.capacity, set(counts)) == (3, {1})
        with ThreadPoolExecutor(1) as other:
            assert other.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("cores, expected", [(1, (1, 1)), (16, (16, 1)), (64, (16, 4))])
def test_many_cores_share_a_bounded_number_of_lanes(monkeypatch, cores, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    assert lanes.plan_lanes(CPU) == lanes.LanePlan(*expected, frames_per_batch=1)
