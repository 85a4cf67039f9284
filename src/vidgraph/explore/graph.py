"""A video's scene graph as NetworkX."""

import math
from dataclasses import asdict

import networkx as nx

from vidgraph.explore.timeline import Timeline


def build_graph(timeline: Timeline, start_s: float = 0, end_s: float = math.inf) -> nx.MultiDiGraph:
    """Tracks and relations that overlap the span. An empty span is a moment, and has boxes."""

    def overlaps(first_s: float, last_s: float) -> bool:
        return last_s > start_s and (first_s < end_s or first_s <= start_s)

    graph = nx.MultiDiGraph(video_id=timeline.video.video_id, uri=timeline.video.uri)
    relations = [r for r in timeline.relations if overlaps(r.start_s, r.end_s)]
    present = {a.track_id for a in timeline.appearances if overlaps(a.start_s, a.end_s)}
    present.update(track_id for r in relations for track_id in (r.subject_id, r.object_id))
    for track_id in sorted(present):
        graph.add_node(track_id, **asdict(timeline.tracks[track_id]))
    if start_s == end_s:
        for appearance in timeline.appearances:
            if overlaps(appearance.start_s, appearance.end_s):
                corners = zip(
                    ("x1", "y1", "x2", "y2"), appearance.box_at(start_s).tolist(), strict=True
                )
                graph.nodes[appearance.track_id].update(corners)
    for relation in relations:
        graph.add_edge(relation.subject_id, relation.object_id, **asdict(relation))
    return graph
