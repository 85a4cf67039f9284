"""Training on pixel features, on videos whose predicate shows in nothing else."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.detr import write_quick_detr
from support.labelled import command, evaluate, write_document
from support.videos import scenery, write_video

import vidgraph
from vidgraph.models.catalog import find_checkpoint
from vidgraph.pipeline.session import local_ray
from vidgraph.schemas.config import load_config
from vidgraph.schemas.errors import UsageError
from vidgraph.training.datasets import open_dataset
from vidgraph.training.pixel_features import PixelFeatures

MODELS = ("social-fabric", "tempura")
SIZE = (128, 96)


def write_twins(root, split, seed, frame_count=1):
    """Two videos with the same boxes and scenery. The thing that is `pushed` is striped."""
    rng = np.random.default_rng(seed)
    corners = rng.integers((0, 0), (16, 40), (2, 2)) + rng.permutation([[0, 0], [64, 0]])
    boxes = np.concatenate([corners, corners + rng.integers(36, 48, (2, 2))], axis=1)
    colours = rng.integers(100, 256, (2, 3))
    (root / "videos").mkdir(parents=True, exist_ok=True)
    for predicate in ("push", "pull"):
        picture, name = scenery(seed, *SIZE), f"{seed}-{predicate}"
        for (x1, y1, x2, y2), colour in zip(boxes, colours, strict=True):
            picture[y1:y2, x1:x2] = colour
        if predicate == "push":
            picture[y1:y2, x1:x2][np.arange(y2 - y1) % 10 < 5] = 0
        write_video(root / f"videos/{name}.mp4", [picture] * frame_count, fps=5)
        tracks = {0: ("person", boxes[0]), 1: ("cart", boxes[1])}
        relations = [(0, predicate, 1, 0, frame_count)]
        write_document(
            root / split, name, tracks, relations, frame_count=frame_count, fps=5, size=SIZE
        )


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with local_ray(num_cpus=2):
        yield


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_quick_detr(tmp_path_factory.mktemp("detr"), short_side=SIZE[1])


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    root = tmp_path_factory.mktemp("twins")
    for seed in range(60):
        write_twins(root, "train" if seed < 40 else "test", seed)
    (root / "recipe.yaml").write_text("min_steps: 0\nepochs: 20\nbatch_rows: 32\nnoise: 0")
    return root


@pytest.mark.parametrize("model", MODELS)
def test_pixels_teach_what_boxes_cannot(twins, weights, tmp_path, model):
    # The same output path, so that the second model finds the first one's features.
    checkpoint = twins / "model.safetensors"
    training = ("train", model, twins, "-c", twins / "recipe.yaml")
    command(*training, "-o", checkpoint, "--features", "visual,union", "--weights", weights)
    command(*training, "-o", tmp_path / "boxes.safetensors")
    with_pixels = evaluate(twins, "--model", checkpoint, "--weights", weights)["P@1"]
    on_boxes = evaluate(twins, "--model", tmp_path / "boxes.safetensors")["P@1"]
    assert with_pixels >= 90
    assert on_boxes <= 50

    with pytest.raises(UsageError, match=r"reads the feature (union, visual|visual, union)"):
        vidgraph.run(None, tmp_path / "out", tracks=twins / "test", models=checkpoint)
    with pytest.raises(UsageError, match="trained on features with weights=sha256"):
        evaluate(twins, "--model", checkpoint)


def test_features_are_extracted_once_at_the_labels_own_size(weights, tmp_path):
    write_twins(tmp_path, "train", 0, frame_count=2)
    small, other = open_dataset(tmp_path).train
    write_video(small.video_path, [scenery(0, 64, 48)] * 2, fps=5)
    config, folder = load_config(features="visual,union", weights=weights), tmp_path / "features"

    features = PixelFeatures([small, other], config, folder)
    rows = features.tubelets(small.name)
    assert features.sizes == {"visual": 2048, "union": 2048}
    np.testing.assert_array_equal(rows.boxes_xyxy, small.video.tubelets.boxes_xyxy)
    assert rows.features["visual"].shape == (4, 2048)
    assert rows.pairs.tolist() == [[0, 0, 1], [1, 0, 1]]

    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*.parquet")}
    PixelFeatures([small, other], config, folder)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.parquet")} == written

    other.video_path.write_bytes(b"not a video")
    with pytest.raises(UsageError, match=r"1 of 2 videos cannot be used, such as .*0-push\.mp4"):
        PixelFeatures([small, other], config, folder)
    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(UsageError, match="2 of 2 videos have no file, such as 0-pull"):
        PixelFeatures(open_dataset(tmp_path).train, config, folder)


@pytest.mark.parametrize(
    "model, features, table",
    [
        ("social-fabric", {"visual": 2048, "union_i3d": 1024}, "proposals"),
        ("tempura", {"visual": 2048, "union": 2048 * 7 * 7}, "frame_relations"),
    ],
)
def test_a_paper_preset_trains_a_step_and_runs(weights, tmp_path, model, features, table):
    write_twins(tmp_path, "train", 0, frame_count=3)
    recipe, vectors, checkpoint = (tmp_path / name for name in ("r.yaml", "w.txt", "m.safetensors"))
    recipe.write_text("epochs: 1" + ("\nproposer_epochs: 1" if model == "social-fabric" else ""))
    rows = np.random.default_rng(0).normal(size=(2, 300)).astype(str)
    vectors.write_text(f"person {' '.join(rows[0])}\ncart {' '.join(rows[1])}\n")
    perception = ["--weights", weights]
    perception += ["--i3d-weights", "inflated"] if "union_i3d" in features else []
    command(
        "train",
        model,
        tmp_path,
        "-o",
        checkpoint,
        "--preset",
        "paper",
        "-c",
        recipe,
        "--word-vectors",
        vectors,
        *perception,
    )
    assert find_checkpoint(str(checkpoint)).info.features == features

    out = tmp_path / "out"
    command(
        "run",
        tmp_path / "videos/0-push.mp4",
        "-o",
        out,
        "--tracks",
        tmp_path / "train",
        "--models",
        checkpoint,
        "--min-score",
        0,
        *perception,
    )
    for name in (table, "relations"):
        scores = pq.read_table(out / name)["score"].to_numpy()
        assert len(scores)
        assert np.isfinite(scores).all()
    checkpoint.unlink()  # the paper's TEMPURA takes most of a gigabyte, twice
    shutil.rmtree(out)
