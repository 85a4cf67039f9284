"""Turns patterns and filters into SQL over `relations`. Users' text travels only as parameters."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import pyarrow as pa

from vidgraph.explore.database import Database, one_of
from vidgraph.explore.patterns import (
    ANYWHERE,
    ROLES,
    Pattern,
    UnknownWordError,
    Vocabulary,
    list_names,
    parse_pattern,
)
from vidgraph.explore.word_forms import parts_of, uninflect
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.vocabulary import KINDS

MAX_PATTERNS = 8
FILE_NAME_SQL = r"regexp_extract(uri, '[^/\\]*$')"
_MODELS = ("social-fabric", "tempura")
_TRIPLET_COLUMNS = ("subject_id", "subject", "predicate", "object", "object_id", "kind", "model")
_KEYS = {"subject": "subject_id", "predicate": "predicate", "object": "object_id"}


def kind_rank_sql(column: str) -> str:
    """Sorts actions before spatial and comparative relations."""
    ranks = " ".join(f"WHEN '{kind}' THEN {rank}" for rank, kind in enumerate(KINDS))
    return f"CASE {column} {ranks} END"


def triplet_suffixes(columns: Iterable[str]) -> list[str]:
    """What the columns of each pattern end in: nothing for the first, then `_2`, `_3`."""
    return [match[1] for name in columns if (match := re.fullmatch(r"object_id(_\d+|)", name))]


@dataclass(frozen=True, slots=True)
class Filters:
    """Times and durations apply to the span that all patterns share; the rest to each pattern."""

    video_ids: list[str] | None = None
    start_s: float | None = None
    end_s: float | None = None
    min_duration_s: float | None = None
    max_duration_s: float | None = None
    min_score: float | None = None
    kind: str | Sequence[str] | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise UsageError(f"A score lies between 0 and 1, but the minimum is {self.min_score}.")
        for low, high, what in (
            (self.start_s, self.end_s, "start and end"),
            (self.min_duration_s, self.max_duration_s, "shortest and longest duration"),
        ):
            if not 0 <= (low or 0) <= (math.inf if high is None else high):
                raise UsageError(f"The {what} must be in order and from 0, not {low} and {high}.")


def _choose(given: str | Sequence[str], known: Sequence[str], what: str) -> list[str]:
    listed = given if isinstance(given, str) else ",".join(given)
    chosen = [name.strip().lower().replace("_", "-") for name in listed.split(",")]
    for name in chosen:
        if name not in known:
            raise UsageError(f"Unknown {what} {name!r}. {suggest(name, known)}")
    return chosen


class _Statement:
    """Collects the conditions of one query, and the values that they refer to."""

    def __init__(self) -> None:
        self.conditions: list[str] = []
        self.values: dict[str, Any] = {}

    def bind(self, value: Any) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def among(self, column: str, names: Sequence[str]) -> str:
        return one_of(column, self.bind(list(names)), list(names))

    def compare(self, expression: str, value: float | None) -> None:
        if value is not None:
            self.conditions.append(f"{expression} ${self.bind(value)}::DOUBLE")


def _select_rows(statement: _Statement, pattern: Pattern, filters: Filters) -> str:
    """The relations that one pattern matches by itself."""
    conditions = []
    for term in pattern:
        if term.names is not None:
            roles = ROLES if term.role == ANYWHERE else [term.role]
            tests = [statement.among(role, sorted(term.names)) for role in roles]
            conditions.append(f"({' OR '.join(tests)})")
    for column, names in (
        ("video_id", filters.video_ids),
        ("kind", _choose(filters.kind, KINDS, "kind") if filters.kind else None),
        ("model", _choose(filters.model, _MODELS, "model") if filters.model else None),
    ):
        if names is not None:
            conditions.append(statement.among(column, names))
    if filters.min_score is not None:
        # Scores are stored in single precision, where 0.7 is a little less than 0.7.
        conditions.append(f"score >= ${statement.bind(filters.min_score)}::FLOAT")
    return f"FROM relations WHERE {' AND '.join(conditions) or 'true'}"


def _join_variables(patterns: Sequence[Pattern]) -> Iterator[str]:
    bound: dict[str, str] = {}
    for index, pattern in enumerate(patterns):
        for term in pattern:
            if term.variable:
                column = f"r{index}.{_KEYS[term.role]}"
                first = bound.setdefault(term.variable, column)
                if first.endswith("_id") != column.endswith("_id"):
                    raise UsageError(f"?{term.variable} cannot be both a track and a predicate.")
                if first != column:
                    yield f"{column} = {first}"
    tracks = [column for column in bound.values() if column.endswith("_id")]
    yield from (f"{first} != {second}" for first, second in combinations(tracks, 2))


def _narrowness(pattern: Pattern) -> int:
    return sum(1 + (term.role == "predicate") for term in pattern if term.names)


def build_query(
    patterns: Sequence[Pattern], filters: Filters, limit: int | None
) -> tuple[str, dict[str, Any]]:
    aliases = [f"r{index}" for index in range(len(patterns))]
    suffixes = ["", *(f"_{number}" for number in range(2, len(patterns) + 1))]

    def over_all(function: str, column: str) -> str:
        columns = ", ".join(f"{alias}.{column}" for alias in aliases)
        return f"{function}({columns})" if len(aliases) > 1 else columns

    start, end = over_all("greatest", "start_s"), over_all("least", "end_s")
    statement = _Statement()
    # DuckDB cannot tell which side of a join is small. Computing the narrowest first shows it.
    narrowest = max(patterns, key=_narrowness)
    sources = []
    for alias, pattern in zip(aliases, patterns, strict=True):
        early = len(patterns) > 1 and pattern is narrowest and _narrowness(pattern)
        rows = _select_rows(statement, pattern, filters)
        sources.append(f"{alias} AS {'' if early else 'NOT '}MATERIALIZED ({rows})")
    statement.conditions += _join_variables(patterns)
    for first, second in combinations(aliases, 2):
        statement.conditions.append(
            f"{first}.video_id = {second}.video_id "
            f"AND {first}.start_s < {second}.end_s AND {second}.start_s < {first}.end_s"
        )
    statement.compare(f"{end} >", filters.start_s)
    statement.compare(f"{start} {'<=' if filters.start_s == filters.end_s else '<'}", filters.end_s)
    # Rounded, so that the span from 0.4 to 1.4 lasts one second.
    statement.compare(f"round({end} - {start}, 6) >=", filters.min_duration_s)
    statement.compare(f"round({end} - {start}, 6) <=", filters.max_duration_s)

    triplets = [
        f"{alias}.{column} AS {column}{suffix}"
        for alias, suffix in zip(aliases, suffixes, strict=True)
        for column in _TRIPLET_COLUMNS
    ]
    ties = ("subject_id", "predicate", "object_id", "model")
    order = [
        *(kind_rank_sql(f"kind{suffix}") for suffix in suffixes),
        "score DESC, video_id, start_s, end_s",
        *(f"{column}{suffix}" for suffix in suffixes for column in ties),
    ]
    ordered = f"ORDER BY {', '.join(order)}"
    sql = f"""
        WITH {", ".join(sources)}, matches AS (
            SELECT r0.video_id, {start} AS start_s, {end} AS end_s,
                {over_all("greatest", "start_frame")} AS start_frame,
                {over_all("least", "end_frame")} AS end_frame,
                {", ".join(triplets)}, {over_all("least", "score")} AS score
            FROM {", ".join(aliases)}
            WHERE {" AND ".join(statement.conditions) or "true"}
        ), hits AS (FROM matches {"" if limit is None else f"{ordered} LIMIT {limit:d}"})
        SELECT video_id, {FILE_NAME_SQL} AS file, hits.* EXCLUDE (video_id), uri
        FROM hits JOIN videos USING (video_id) {ordered}
    """
    return sql, statement.values


class PatternQueries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def run(
        self, texts: Sequence[str], filters: Filters, limit: int | None
    ) -> pa.RecordBatchReader:
        if limit is not None and limit < 0:
            raise UsageError(f"The limit must be 0 or more, not {limit}.")
        patterns = self._parse_all(texts) or [()]
        sql, values = build_query(patterns, filters, limit and min(limit, 2**62))
        return self._database.stream(sql, ["relations", "videos"], values)

    def explain_no_match(self, texts: Sequence[str]) -> str:
        """Names what the patterns ask for and the corpus lacks. Empty if it lacks none of it."""
        if not self._in_corpus.predicates:
            return "This output has no relations."
        for pattern in self._parse_all(texts):
            for term in pattern:
                if term.names and not term.names & self._in_corpus.words(term.role):
                    asked = list_names(sorted(term.names))
                    if term.names <= self._known_to_models.predicates:
                        return f"No relation has the predicate {asked}."
                    found = list_names(sorted(self._in_corpus.labels))
                    return f"No track is labelled {asked}. The labels found are {found}."
        return ""

    def _parse_all(self, texts: Sequence[str]) -> list[Pattern]:
        if len(texts) > 1 and all(len(text.split()) == 1 for text in texts):
            texts = [" ".join(texts)]  # one pattern, typed without quotes
        if len(texts) > MAX_PATTERNS:
            raise UsageError(f"A query joins up to {MAX_PATTERNS} patterns, not {len(texts)}.")
        return [self._parse(text) for text in texts]

    def _parse(self, text: str) -> Pattern:
        with suppress(UnknownWordError):
            return parse_pattern(text, self._in_corpus)
        # A word that the models know is no mistake: it has no match in this corpus.
        known = self._known_to_models
        try:
            return parse_pattern(text, known)
        except UnknownWordError:
            if (plain := uninflect(text, parts_of(known.words(ANYWHERE)))) == text:
                raise
        return self._parse(plain)

    @cached_property
    def _in_corpus(self) -> Vocabulary:
        def distinct(column: str, table: str) -> frozenset[str]:
            names = self._database.fetch(f"SELECT DISTINCT {column} FROM {table}", [table])
            return frozenset(names[column].to_pylist())

        return Vocabulary(distinct("label", "tracks"), distinct("predicate", "relations"))

    @cached_property
    def _known_to_models(self) -> Vocabulary:
        from vidgraph.models.catalog import parse_checkpoint

        labels, predicates = self._in_corpus.labels, self._in_corpus.predicates
        snapshot = self._database.snapshot
        for model in snapshot.models:
            info = parse_checkpoint(snapshot.checkpoint(model)).info
            labels |= set(info.words)
            predicates |= set(info.predicates)
        return Vocabulary(labels, predicates)
