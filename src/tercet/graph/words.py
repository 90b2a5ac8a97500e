"""The words in an entity's name, label or description."""

import re

from tercet.graph.graph import Graph

_WORDNET_NAME = re.compile(r"__(.+)_\d+")
_IRI = re.compile(r"https?://.*[/#]([^/#]+)")
_WORD = re.compile(r"[^\W_]+")


def get_entity_texts(graph: Graph) -> list[str]:
    """Each entity's label and description, or its name as a phrase if it has neither."""
    missing = [""] * len(graph.entities)
    columns = graph.entities, graph.labels or missing, graph.descriptions or missing
    return [
        ". ".join(filter(None, (label, description))) or convert_name_to_phrase(name)
        for name, label, description in zip(*columns, strict=True)
    ]


def convert_name_to_phrase(name: str) -> str:
    """`__heavy_metal_1` gives "heavy metal", and so does `http://example.org/heavy_metal`."""
    match = _WORDNET_NAME.fullmatch(name) or _IRI.fullmatch(name)
    return (match[1] if match else name).replace("_", " ")


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower()) or [text]
