"""Reads triplet patterns as people type them: `Person  Ride *`, `?p sit on chair`, `traffic light`.

Names may hold spaces, so a pattern is cut into its terms by the words that are known.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from fnmatch import fnmatchcase
from itertools import combinations, pairwise

from vidgraph.explore.word_forms import USUAL_LABELS, base_forms, parts_of
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.vocabulary import normalise_name, predicate_kind

MAX_WORDS = 24
ROLES = ("subject", "predicate", "object")
ANYWHERE = "anywhere"
_LIKENESS_OF_A_TYPO = 0.7
_NAMES_SHOWN = 12
_SHORT_FORMS = (("subject", "predicate"), ("predicate", "object"), ("subject", "object"))


class UnknownWordError(UsageError):
    """A pattern holds a word that the vocabulary lacks."""


@dataclass(frozen=True, slots=True)
class Vocabulary:
    labels: frozenset[str]
    predicates: frozenset[str]

    def words(self, role: str) -> frozenset[str]:
        if role == ANYWHERE:
            return self.labels | self.predicates
        return self.predicates if role == "predicate" else self.labels

    def expand(self, word: str, role: str) -> set[str]:
        """The known names that `word` stands for. A verb covers its forms, such as `walk_left`."""
        known = self.words(role)
        names = {word} & known
        if role in ("predicate", ANYWHERE) and predicate_kind(word) == "action":
            names |= {name for name in self.predicates if name.startswith(f"{word}_")}
        if not names and "*" in word:
            # Only `*` is a wildcard: brackets and question marks can be part of a label.
            wildcard = word.replace("[", "[[]").replace("?", "[?]")
            names = {name for name in known if fnmatchcase(name, wildcard)}
        return names


@dataclass(frozen=True, slots=True)
class Term:
    role: str  # one of ROLES, or ANYWHERE for a pattern of one name
    names: frozenset[str] | None  # None matches every name
    variable: str | None = None


Pattern = tuple[Term, ...]
_Reading = tuple[tuple[str, Sequence[str]], ...]  # each role, with its words


def parse_pattern(text: str, vocabulary: Vocabulary) -> Pattern:
    words = text.split()
    if not 0 < len(words) <= MAX_WORDS:
        raise UsageError(
            f"A pattern has 1 to {MAX_WORDS} words, as in 'person ride *', not {len(words)}."
        )
    try:
        return _parse_words(text, words, vocabulary)
    except UnknownWordError:
        # Commas and articles; and single quotes, which the Windows shell passes on.
        stripped = (word.strip(",'") for word in words)
        plain = [word for word in stripped if word.lower() not in ("", "a", "an", "the")]
        if plain in ([], words):
            raise
        return _parse_words(text, plain, vocabulary)


def _parse_words(text: str, words: Sequence[str], vocabulary: Vocabulary) -> Pattern:
    groups = _readings(words)
    for group in groups:
        valid = {}
        for reading in group:
            terms = [_read_term(role, part, vocabulary) for role, part in reading]
            if all(terms):
                # `person *` says the same whether the `*` is the predicate or the object.
                pattern = tuple(t for t in terms if t and (t.names or t.variable))
                valid[pattern] = reading
        if len(valid) == 1 or (valid and words[0] == "*"):  # `* dog`: anything, to a dog
            return next(iter(valid))
        if valid:
            spelled = " or ".join(repr(_spell(reading)) for reading in valid.values())
            raise UsageError(f"The pattern {text!r} is ambiguous. Write {spelled}.")
    raise _explain(text, [reading for group in groups for reading in group], vocabulary)


def _readings(words: Sequence[str]) -> list[list[_Reading]]:
    """Every way to cut the words into terms: whole triplets, then one name, then two."""

    def cuts(roles: Sequence[str]) -> Iterator[_Reading]:
        for inner in combinations(range(1, len(words)), len(roles) - 1):
            parts = [words[start:end] for start, end in pairwise((0, *inner, len(words)))]
            yield tuple(zip(roles, parts, strict=True))

    pairs = [reading for roles in _SHORT_FORMS for reading in cuts(roles)]
    # In a short pattern, a variable stands for a track.
    pairs = [r for r in pairs if not dict(r).get("predicate", " ")[0].startswith("?")]
    return [list(cuts(ROLES)), list(cuts([ANYWHERE])), pairs]


def _split_term(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """`?p:dog|cat` has the variable `p` and the choices `dog` and `cat`."""
    text = normalise_name(" ".join(words))
    variable = None
    if re.match(r"\?\w+(:|$)", text):
        variable, _, text = text[1:].partition(":")
        if len(words) > 1 and ":" not in words[0]:
            return None, [normalise_name(" ".join(words))]
    return variable, [choice.strip("_") or choice for choice in (text or "*").split("|")]


def _read_term(role: str, words: Sequence[str], vocabulary: Vocabulary) -> Term | None:
    whole = normalise_name(" ".join(words))
    if whole in ("*", "?"):
        return Term(role, None)
    if len(words) > 1 and "*" in words:
        return None
    if whole in vocabulary.words(role):
        return Term(role, frozenset(vocabulary.expand(whole, role)))
    variable, choices = _split_term(words)
    if choices == ["*"]:
        return Term("subject" if role == ANYWHERE else role, None, variable)
    expanded = [vocabulary.expand(choice, role) for choice in choices]
    if not all(expanded):
        return None
    if variable and role == ANYWHERE:
        return _read_term("subject", words, vocabulary)
    return Term(role, frozenset().union(*expanded), variable)


def _spell(reading: _Reading) -> str:
    parts = dict(reading)
    return " ".join("_".join(parts.get(role, "*")) for role in ROLES)


def _explain(text: str, readings: Sequence[_Reading], vocabulary: Vocabulary) -> UsageError:
    """Name the unknown word in the reading that comes nearest to making sense."""
    if re.match(r"\s*(select|from|with)\s", text, re.IGNORECASE):
        return UnknownWordError(f"{text!r} is no pattern. For SQL, use --sql, or `sql` in Python.")
    parts = parts_of(vocabulary.words(ANYWHERE))
    for word in re.findall(r"(?<![?\w])\w+", text.lower()):
        usual = [USUAL_LABELS[form] for form in base_forms(word) if form in USUAL_LABELS]
        if word not in parts and usual and usual[0] in vocabulary.labels:
            return _unknown("label", word, text, f"Did you mean {usual[0]!r}?")
    known = {role: vocabulary.words(role) for role in (*ROLES, ANYWHERE)}
    verbs = {n.partition("_")[0] for n in vocabulary.predicates if predicate_kind(n) == "action"}
    known["predicate"] |= verbs
    known[ANYWHERE] |= verbs

    def faults(reading: _Reading) -> list[tuple[str, str, int]]:
        found = []
        for role, words in reading:
            if not _read_term(role, words, vocabulary):
                choices = _split_term(words)[1]
                unknown = [choice for choice in choices if not vocabulary.expand(choice, role)]
                found.append((role, (unknown or choices)[0], len(words)))
        return found

    def distance(found: Sequence[tuple[str, str, int]]) -> float:
        return sum(
            1 - max((SequenceMatcher(None, word, name).ratio() for name in known[role]), default=0)
            for role, word, _ in found
        )

    candidates = [faults(reading) for reading in readings]
    fewest = min(sum(length for _, _, length in found) for found in candidates)
    nearest = [found for found in candidates if sum(length for *_, length in found) == fewest]
    role, word, _ = min(nearest[:20], key=distance)[0]
    what = {"predicate": "predicate", ANYWHERE: "word"}.get(role, "label")
    return _unknown(what, word, text, _hint(word, role, known[role]))


def _unknown(what: str, word: str, text: str, hint: str) -> UsageError:
    return UnknownWordError(f"Unknown {what} {word!r} in the pattern {text!r}. {hint}")


def _hint(word: str, role: str, known: frozenset[str]) -> str:
    """The nearest name is no help unless it is near: to `tent`, that may be `elephant`."""
    if longer := [name for name in sorted(known) if word in name.split("_")]:
        return f"These names have it: {list_names(longer)}."
    if nearest := get_close_matches(word, sorted(known), n=1, cutoff=_LIKENESS_OF_A_TYPO):
        return f"Did you mean {nearest[0]!r}?"
    column = "predicate FROM relations" if role == "predicate" else "label FROM tracks"
    return f'To list those found: --sql "SELECT DISTINCT {column}"'


def list_names(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
