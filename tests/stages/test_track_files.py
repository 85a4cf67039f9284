import json

import numpy as np
import pytest

from vidgraph.schemas.annotations import LabelledRelation
from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import Track
from vidgraph.stages.track_files import read_tracks
from vidgraph.stages.track_files.vidvrd import read_labelled, write_labelled

INFO = VideoInfo(1920, 1080, 10.0, 20, 2.0)


def box(track_id, x=0, **extra):
    return {"tid": track_id, "bbox": {"xmin": x, "ymin": 1, "xmax": x + 9, "ymax": 8}, **extra}


def document(**changes):
    relation = {"subject_tid": 7, "object_tid": 2, "predicate": "Walk Past"}
    return json.dumps(
        {
            "video_id": "0042",
            "frame_count": 5,
            "fps": 10,
            "width": 64,
            "height": 48,
            "subject/objects": [
                {"tid": 7, "category": "Traffic Light", "score": 0.5},
                {"tid": 2, "category": "dog"},
            ],
            "trajectories": [
                [],
                [box(7), box(2, 20, score=0.25)],
                [box(2, 21, score=0.75)],
                [box(7)],
            ],
            "relation_instances": [relation | {"begin_fid": 1, "end_fid": 2}],
        }
        | changes
    ).encode()


def test_json_tracks_keep_their_ids_boxes_and_scores():
    video = read_tracks(document(), "a.JSON")
    assert video.info == VideoInfo(64, 48, 10, 5, 0.5)
    assert video.tracks == (
        Track(2, "dog", 0.5, 0.1, 0.3, 1, 3),
        Track(7, "traffic_light", 0.5, 0.1, 0.4, 1, 4),
    )
    rows = video.tubelets
    assert (rows.frames.tolist(), rows.track_ids.tolist()) == ([1, 1, 2, 3], [2, 7, 2, 7])
    assert rows.boxes_xyxy[0].tolist() == [20, 1, 29, 8]
    assert rows.scores.tolist() == [0.25, 0.5, 0.75, 0.5]


def test_numbers_in_quotes_and_null_scores_read_like_plain_ones():
    loose = box("7", score=None) | {"bbox": {"xmin": "0", "ymin": 1, "xmax": 9.0, "ymax": 8}}
    videos = [read_tracks(document(trajectories=[[b], None]), "a.json") for b in (loose, box(7))]
    assert videos[0].tubelets.to_tables("v") == videos[1].tubelets.to_tables("v")


def test_a_labelled_video_survives_writing_and_reading():
    labelled = read_labelled(document(keyframes_only=True), "a.json")
    assert (labelled.name, labelled.relations) == (
        "0042",
        (LabelledRelation(7, "walk_past", 2, 1, 2),),
    )
    again = read_labelled(write_labelled(labelled), "b.json")
    assert (again.name, again.relations) == (labelled.name, labelled.relations)
    assert again.video.keyframes_only and again.video.tracks == labelled.video.tracks
    assert again.video.tubelets.to_tables("v") == labelled.video.tubelets.to_tables("v")


def test_broken_relations_matter_only_to_those_who_read_them():
    data = document(relation_instances=[{"subject_tid": 99}, 5])
    assert len(read_tracks(data, "a.json").tracks) == 2
    with pytest.raises(VideoError, match="'predicate' is missing"):
        read_labelled(data, "a.json")


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "one JSON object"),
        (b"{}", "'subject/objects' is missing"),
        (document(fps=0), "`fps` must be from"),
        (document(width=None), "`width` must be from"),
        (document(trajectories={"0": []}), "one list of boxes per frame"),
        (document(trajectories=[[box(3)]]), "track 3 on frame 0 is not among"),
        (document(trajectories=[[box(2), box(2, 5)]]), "track 2 on frame 0 has two boxes"),
        (document(trajectories=[[box(2, float("nan"))]]), "corner that is missing"),
        (document(trajectories=[[box(2, score=90)]]), "not between 0 and 1"),
        (document(trajectories=[[box(2.5)]]), "not a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_refused_with_the_cause(data, cause):
    with pytest.raises(VideoError, match=f"a.json.*{cause}"):
        read_tracks(data, "a.json")


def test_any_value_in_any_place_gives_tracks_or_a_clear_error():
    def spoiled(value, junk):
        yield junk
        if isinstance(value, dict):
            yield from (value | {k: new} for k in value for new in spoiled(value[k], junk))
        elif isinstance(value, list) and value:
            yield from ([*value[:-1], new] for new in spoiled(value[-1], junk))

    for junk in (None, "", "x", "\ud800", -1, 1e400, 10**30, True, [], [[1]], {}, {"a": 1}):
        for variant in spoiled(json.loads(document()), junk):
            try:
                video = read_labelled(json.dumps(variant).encode(), "a.json").video
            except VideoError as error:
                assert "\n" not in str(error)
            else:
                assert np.isfinite(video.tubelets.boxes_xyxy).all()


MOT = "1,3,1010.5,20,30,40,0.5,-1,-1,-1\n2,3,1012,20,30,40,0.75,-1,-1,-1\n2,8,5,6,7,8,1,-1,-1,-1\n"
HEADER = "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"


def mot(text, encoding="utf-8"):
    return read_tracks(text.encode(encoding), "a.txt", INFO)


def test_mot_counts_frames_from_one_and_gives_sizes():
    video = mot(MOT)
    assert video.info == INFO
    assert video.tracks == (
        Track(3, "object", 0.625, 0, 0.2, 0, 2),
        Track(8, "object", 1, 0.1, 0.2, 1, 2),
    )
    assert video.tubelets.boxes_xyxy[0].tolist() == [1010.5, 20, 1040.5, 60]


SEMICOLONS = MOT.replace(",", ";").replace(".", ",")
SAME_AS_MOT = {
    "windows": "\ufeff" + MOT.replace("\n", "\r\n"),
    "old mac": MOT.replace("\n", "\r"),
    "blank rows": "\n" + MOT.replace("\n", "\n,,,,\n  \n"),
    "padded": MOT.replace(",", " , "),
    "trailing commas": MOT.replace("\n", ",,\n"),
    "spaces": MOT.replace(",", "  "),
    "tabs": MOT.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "german thousands": "sep=;\n" + SEMICOLONS.replace("101", "1.01"),
    "english thousands": MOT.replace("1010.5", '"1,010.5"').replace("1012", '"1,012"'),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in SEMICOLONS.splitlines()
    ),
    "title and header": "Tracks of camera 2\n\n" + HEADER.upper() + MOT,
    "joined files": HEADER + MOT.replace("\n", "\n" + HEADER, 1),
    "comments": "# made with 1, 2, 3, 4, 5, 6\n" + MOT + "# end\n",
    "savetxt": "# " + (HEADER + MOT).replace(",", " ").replace("2 3", "2.0e+00 3.0e+00"),
    "by track": "".join(reversed(MOT.splitlines(keepends=True))),
    "repeated rows": MOT + MOT,
    "indented": "".join(f",,{line}\n" for line in MOT.splitlines()),
    "from frame 0": MOT.replace("1,3", "0,3").replace("\n2,", "\n1,"),
    "untracked detections": MOT + "2,-1,0,0,5,5,0.1,-1,-1,-1\n",
    "world positions": MOT.replace("-1,-1,-1", "4,0.5,0"),
    "percentages": MOT.replace("0.5,-", "50,-").replace("0.75", "75").replace("8,1,", "8,100,"),
    "pandas with corners": ",Track ID,Frame,x1,y1,x2,y2,Score\n"
    "0,3,1,1010.5,20,1040.5,60,50%\n1,3,2,1012,20,1042,60,75%\n2,8,2,5,6,12,14,\n",
}


@pytest.mark.parametrize("form", SAME_AS_MOT)
def test_mot_as_trackers_and_spreadsheets_write_it(form):
    video, expected = mot(SAME_AS_MOT[form]), mot(MOT)
    assert video.tracks == expected.tracks
    assert video.tubelets.to_tables("v") == expected.tubelets.to_tables("v")


def test_utf16_and_empty_files():
    assert mot(MOT, "utf-16").tracks == mot(MOT).tracks
    assert mot("").tracks == mot(HEADER).tracks == ()


@pytest.mark.parametrize(
    "tails, label",
    [
        ([""], "object"),
        ([",1,1,0.8"], "person"),
        ([",0,3,1"], "car"),
        ([",0.9,2,-1"], "class_2"),
        ([",0.9,16,-1,-1"], "class_16"),
        ([",0.9,Cat", ",0.9,Teddy Bear,-1,-1", ",0.9,teddy_bear"], "teddy_bear"),
    ],
)
def test_mot_labels(tails, label):
    (track,) = mot("".join(f"{i},1,0,0,9,9{tail}\n" for i, tail in enumerate(tails, 1))).tracks
    assert track.label == label and track.score >= 0.89


@pytest.mark.parametrize(
    "text, cause",
    [
        (MOT + "3,3,10\n", "line 4: there are 3 values"),
        (MOT + "3,3,ten,0,5,5\n", "line 4: 'ten' is not a number"),
        (MOT + "3.5,3,0,0,5,5\n", "line 4: the frame is 3.5"),
        (MOT + "3,3,,0,5,5\n", "track 3 on frame 3 has a corner that is missing"),
        (MOT + "3,3,0,0,-5,5\n", "track 3 on frame 3 has a box of negative width"),
        (MOT + "2,3,0,0,5,5\n", "track 3 on frame 2 has two boxes"),
        (MOT + "900,3,0,0,5,5\n", "up to frame 900, but the video has about 20"),
        ("1;1;1,234;0;5;5\n", "decimal comma or a thousands separator"),
        ("1,1,1500,500,1600,700\n", "right and bottom where width and height belong"),
        ("1,1,3000,500,60,70\n", "outside the video's 1920x1080 picture"),
        ("1,-1,0,0,5,5\n", "detections, not tracks"),
        ("1,1,0.1,0.2,0.3,0.4\n", "shares of the picture"),
        ("frame,id,cx,cy,w,h\n" + MOT, "does not name the columns"),
        ("Notes on this video\n", "no row reads"),
        ("".join(f"1,{i},0,0,5,5\n" for i in range(501)), "501 objects, and the limit is 500"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_mot_is_refused_with_the_cause(text, cause):
    with pytest.raises(VideoError, match=f"a.txt.*{cause}"):
        mot(text)


def test_mot_needs_its_video():
    with pytest.raises(VideoError, match="give its video"):
        read_tracks(MOT.encode(), "a.txt")


def test_a_tracker_that_ran_on_every_few_frames_is_interpolated():
    rows = mot("1,1,0,0,9,9\n5,1,40,0,9,9\n8,1,70,0,9,9\n1,2,0,0,9,9\n8,2,0,0,9,9\n").tubelets
    first = rows.take(rows.track_ids == 1)
    assert first.boxes_xyxy[:, 0] == pytest.approx(np.arange(8) * 10)
    assert np.flatnonzero(~first.interpolated).tolist() == [0, 4, 7]
    assert rows.frames[rows.track_ids == 2].tolist() == [0, 7]


@pytest.mark.parametrize(
    "frames",
    [(1, 6, 11, 16, 17), (1, 2, 4, 5, 7, 8, 10, 11, 13, 14, 16, 17)],
    ids=["and on the last", "on two of three"],
)
def test_strides_are_filled_although_some_frames_are_adjacent(frames):
    rows = mot("".join(f"{frame},1,{frame},0,9,9\n" for frame in frames)).tubelets
    assert rows.boxes_xyxy[:, 0] == pytest.approx(np.arange(1, 18))


@pytest.mark.parametrize(
    "frames", [[*range(1, 7), *range(9, 14), *range(16, 21)], [1, 2, 3, 10, 11, 12, 19, 20]]
)
def test_the_absences_of_a_track_that_is_followed_on_every_frame_stay(frames):
    rows = mot("".join(f"{frame},1,0,0,9,9\n" for frame in frames)).tubelets
    assert (rows.frames + 1).tolist() == frames


@pytest.mark.parametrize(
    "header, cells",
    [
        ("score,class,name", "0.9,person,Alice"),
        ("confidence,class,name", "0.9,0,person"),
        ("probability,Type", "0.9,person"),
        ("det_conf,object_class", "0.9,person"),
        ("conf,class_id,class_label", "0.9,0,person"),
        ("score,type,label", "0.9,rectangle,person"),
        ("conf,det_conf,label,object_category", "0.9,-1,person,living"),
        ("conf,probability,label,class_label", "0.9,0.2,person,2"),
    ],
)
def test_the_class_and_the_score_are_found_under_their_usual_headers(header, cells):
    (track,) = mot(f"frame,id,x,y,w,h,{header}\n1,1,0,0,9,9,{cells}\n").tracks
    assert (track.label, track.score) == ("person", pytest.approx(0.9))
