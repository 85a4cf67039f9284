import pytest
import torch

from vidgraph.models.compilation import BREAK_EVEN_FRAMES, CompiledWhenWorthwhile

COMMON, RARE = torch.zeros(32, 1), torch.zeros(32, 2)


def build(monkeypatch, expected_frames, compiled=lambda batch: "compiled"):
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: compiled)
    return CompiledWhenWorthwhile(lambda batch: "eager", expected_frames)


def test_a_short_job_is_never_compiled(monkeypatch):
    run = build(monkeypatch, 10_000)
    assert {run(COMMON) for _ in range(10_000 // 32)} == {"eager"}


def test_a_long_job_compiles_its_common_shape_early_and_leaves_a_rare_one(monkeypatch):
    run = build(monkeypatch, 200_000)
    assert [run(COMMON) for _ in range(20)][-1] == "compiled"
    assert run(RARE) == "eager"


def test_a_job_of_unknown_length_compiles_once_it_has_proved_long(monkeypatch):
    run = build(monkeypatch, None)
    assert [run(COMMON) for _ in range(1000)].index("compiled") == BREAK_EVEN_FRAMES // 32


def test_a_compiler_that_fails_is_tried_once(monkeypatch, caplog):
    def fail(batch):
        raise RuntimeError("no C compiler")

    run = build(monkeypatch, 200_000, fail)
    assert {run(COMMON) for _ in range(40)} == {"eager"}
    assert caplog.text.count("no C compiler") == 1


def test_running_out_of_memory_reaches_the_caller_who_shrinks_the_batch(monkeypatch):
    def fail(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        build(monkeypatch, 200_000, fail)(torch.zeros(512, 1))
