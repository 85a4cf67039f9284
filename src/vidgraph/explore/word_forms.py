"""English as people type it into a pattern: `people riding horses`, `man ride bike`."""

import re
from collections.abc import Collection, Iterable, Iterator

# These are only suggested, never applied: a `person` need not be a man.
USUAL_LABELS = {
    **dict.fromkeys(("man", "men", "woman", "women", "boy", "girl", "child", "children"), "person"),
    **dict.fromkeys(("kid", "baby", "adult", "human", "pedestrian", "cyclist"), "person"),
    **dict.fromkeys(("plane", "aeroplane"), "airplane"),
    "bike": "bicycle",
    "motorbike": "motorcycle",
    "vehicle": "car",
    "puppy": "dog",
    "kitten": "cat",
    "television": "tv",
}
_IRREGULAR = {"people": "person", "mice": "mouse", "knives": "knife", "lying": "lie"}
_ENDINGS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("ied", "y")),
    *(("ing", "e"), ("ing", ""), ("ed", "e"), ("ed", "")),
)
_WORD = re.compile(r"(?<![?*])(?<![^\W_])[^\W\d_]+(?![^\W_]|\*)")  # no variable or wildcard


def parts_of(names: Iterable[str]) -> set[str]:
    """The single words in names such as `sit_on`."""
    return {part for name in names for part in name.split("_")}


def base_forms(word: str) -> Iterator[str]:
    """`word`, then what it may be a form of. Most are no words: a vocabulary picks among them."""
    yield word
    if word in _IRREGULAR:
        yield _IRREGULAR[word]
    for ending, replacement in _ENDINGS:
        if word.endswith(ending) and len(stem := word.removesuffix(ending)) > 1:
            yield stem + replacement
            if ending in ("ing", "ed") and stem[-1] == stem[-2]:
                yield stem[:-1]  # sitting


def uninflect(text: str, known: Collection[str]) -> str:
    """`text` with each unknown word in its known base form, if it has one."""

    def replace(match: re.Match[str]) -> str:
        word = match[0].lower()
        base = next((form for form in base_forms(word) if form in known), word)
        return match[0] if base == word else base

    return _WORD.sub(replace, text)
