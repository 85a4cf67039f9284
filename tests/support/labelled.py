"""Small labelled videos with literal boxes, for the tests of readers and measures."""

import json
import pickle

import numpy as np
from typer.testing import CliRunner

from vidgraph.cli.main import app
from vidgraph.stages.track_files.vidvrd import read_labelled
from vidgraph.training.metrics.predictions import Predictions

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def document(name, tracks, relations=(), *, frame_count=30, fps=10, size=(160, 120)):
    """`tracks` maps an id to (label, box), or to (label, {frame: box}).

    A relation is (subject id, predicate, object id, start frame, end frame).
    """
    trajectories = [[] for _ in range(frame_count)]
    for track_id, (_, boxes) in tracks.items():
        boxes = boxes if isinstance(boxes, dict) else dict.fromkeys(range(frame_count), boxes)
        for frame, box in boxes.items():
            bbox = dict(zip(CORNERS, map(float, box), strict=True))
            trajectories[frame].append({"tid": track_id, "bbox": bbox})
    keys = ("subject_tid", "predicate", "object_tid", "begin_fid", "end_fid")
    return {
        "video_id": name,
        "frame_count": frame_count,
        "fps": fps,
        "width": size[0],
        "height": size[1],
        "subject/objects": [{"tid": i, "category": label} for i, (label, _) in tracks.items()],
        "trajectories": trajectories,
        "relation_instances": [dict(zip(keys, each, strict=True)) for each in relations],
    }


def labelled(name, *arguments, **options):
    return read_labelled(json.dumps(document(name, *arguments, **options)).encode(), name)


def write_document(folder, name, *arguments, **options):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.json"
    path.write_text(json.dumps(document(name, *arguments, **options)))
    return path


def predictions(*rows):
    """Each row is a relation, as in `document`, and then its score."""
    columns = list(zip(*rows, strict=True)) or [()] * 6
    types = (int, object, int, int, int, float)
    return Predictions(*(np.array(c, kind) for c, kind in zip(columns, types, strict=True)))


def write_action_genome(root, frames, size=(160, 120)):
    """`frames` maps a key such as `A.mp4/000001.png` to (split, person's box or None, objects).

    An object is (class, xyxy box or None if invisible, attention, spatial list, contacting list).
    """
    objects, persons = {}, {}
    for key, (split, person_box, on_frame) in frames.items():
        boxes = np.array([person_box] if person_box is not None else [], np.float32).reshape(-1, 4)
        persons[key] = {"bbox": boxes, "bbox_size": size, "bbox_mode": "xyxy"}
        objects[key] = [
            {
                "class": label,
                "bbox": box and (box[0], box[1], box[2] - box[0], box[3] - box[1]),
                "attention_relationship": box and [attention],
                "spatial_relationship": box and spatial,
                "contacting_relationship": box and contacting,
                "visible": box is not None,
                "metadata": {"tag": key, "set": split},
            }
            for label, box, attention, spatial, contacting in on_frame
        ]
    folder = root / "annotations"
    folder.mkdir(parents=True)
    (folder / "object_bbox_and_relationship.pkl").write_bytes(pickle.dumps(objects, 3))
    (folder / "person_bbox.pkl").write_bytes(pickle.dumps(persons, 2))
    return root


def command(*arguments):
    """What `vidgraph` prints to standard output, run in this process. Errors are raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def evaluate(*arguments):
    return json.loads(command("evaluate", *arguments, "--json"))
