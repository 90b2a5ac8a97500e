"""The rule type: Horn rules whose body is a path of directed relations, stored as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

NONE = -1  # in a body, padding; as a term, a new variable
SELF = -2  # as a term, the rule's first variable
MAX_LENGTH = 8  # atoms in a body
MEASURES = ("support", "confidence", "pca_confidence", "head_coverage")

_COLUMN_DEFAULTS = {"answer": NONE, "end": NONE, "negated": False, "weight": 1.0} | dict.fromkeys(
    (*MEASURES, "precision"), np.nan
)
_COLUMN_DTYPES = {"answer": np.int32, "end": np.int32, "negated": bool}  # the others are float32


class Atom(NamedTuple):
    """Each term is an entity id or a variable name."""

    relation: int
    subject: int | str
    object: int | str


def encode_directed_relation(relation: Any, is_inverse: Any = 0) -> Any:
    """For the result d, `d ^ 1` is the opposite direction and `d >> 1` is `relation`."""
    return 2 * relation + is_inverse


@dataclass(frozen=True, eq=False)
class Rules:
    """Rule i: if the path `body[i]` leads from X to `end[i]`, then `head[i]` leads to `answer[i]`.

    `head` and `body` hold directed relations.

    | answer       | end       | meaning                                                      |
    |--------------|-----------|--------------------------------------------------------------|
    | NONE         | NONE      | h(X, Y) <= b1(X, A), b2(A, Y): a closed rule; h is forward   |
    | an entity, c | an entity | h(X, c) <= b(X, d)                                           |
    | an entity, c | NONE      | h(X, c) <= b(X, A), or an empty body, which always holds     |
    | SELF         | any       | h(X, X) <= ...                                               |

    `end` may be SELF in a body of one atom: b(X, X). Variables bind entities that differ from one
    another and from the rule's constants (object identity), except that a closed rule of one atom
    also applies to self-loops.
    """

    head: ndarray  # [n]
    body: ndarray  # [n, max length], padded with NONE
    answer: ndarray  # [n]
    end: ndarray  # [n]
    negated: ndarray  # [n]: whether the rule concludes that the head is false
    weight: ndarray  # [n]: the confidence that the rule's source assigns, from 0 to 1
    # Measured on the training facts; NaN until then:
    support: ndarray  # [n]: the number of conclusions that are facts
    confidence: ndarray  # [n]: support / all conclusions
    pca_confidence: ndarray  # [n]: support / conclusions whose anchor has a fact of the relation
    head_coverage: ndarray  # [n]: support / facts of the head relation
    # [n, Side]: smoothed confidence over the queries that have an answer. Set by the miner.
    precision: ndarray

    @classmethod
    def build(cls, head: Any, body: Any, **columns: Any) -> Self:
        """`body` is a padded array or lists of directed relations. Other columns have defaults.

        A closed rule with an inverse head is stored as the equivalent forward rule.
        """
        rule_count = len(head)
        if not isinstance(body, ndarray):
            max_length = max(map(len, body), default=0)
            body = [[*path, *[NONE] * (max_length - len(path))] for path in body]
            body = np.array(body, np.int32).reshape(rule_count, max_length)
        arrays = {
            name: np.full(
                (rule_count, 2) if name == "precision" else rule_count,
                value,
                _COLUMN_DTYPES.get(name, np.float32),
            )
            for name, value in (_COLUMN_DEFAULTS | columns).items()
        }
        rules = cls(np.array(head, np.int32), _pad_bodies(body, 1).astype(np.int32), **arrays)
        is_inverse = rules.closed & (rules.head % 2 == 1)
        rules.head[is_inverse] ^= 1
        rules.body[is_inverse] = reverse_bodies(rules.body[is_inverse])
        return rules

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        parts = parts or [cls.build([], [])]
        max_length = max(part.body.shape[1] for part in parts)
        tables = [vars(part) | {"body": _pad_bodies(part.body, max_length)} for part in parts]
        return cls(
            **{name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        )

    @classmethod
    def from_tensors(
        cls, tensors: Mapping[str, Tensor], entity_count: int, relation_count: int
    ) -> Self:
        """Raises IndexError for an invalid id or body, because the kernels do not check bounds."""
        rules = cls.build(**{name: tensor.numpy() for name, tensor in tensors.items()})
        id_ranges = {
            "head": (0, 2 * relation_count),
            "body": (NONE, 2 * relation_count),
            "answer": (SELF, entity_count),
            "end": (SELF, entity_count),
        }
        for name, (start, stop) in id_ranges.items():
            ids = getattr(rules, name)
            if len(ids) != len(rules) or (ids < start).any() or (ids >= stop).any():
                raise IndexError(f"rules.{name} must have one row per rule in [{start}, {stop})")
        has_inner_padding = (np.diff((rules.body >= 0).astype(np.int8)) > 0).any()
        if has_inner_padding or not rules.lengths[rules.closed].all():
            raise IndexError("rules.body has padding before an atom, or is empty in a closed rule")
        return rules

    def to_tensors(self) -> dict[str, Tensor]:
        """Copies the columns: unpickled empty arrays share a buffer, which `torch.save` rejects."""
        return {name: torch.from_numpy(column.copy()) for name, column in vars(self).items()}

    def __len__(self) -> int:
        return len(self.head)

    def __getitem__(self, index: Any) -> Self:
        """`index` is a slice, a mask or an array of indices."""
        return type(self)(**{name: column[index] for name, column in vars(self).items()})

    @property
    def lengths(self) -> ndarray:
        return (self.body >= 0).sum(1)

    @property
    def closed(self) -> ndarray:
        return self.answer == NONE

    def sort_by_weight(self) -> Self:
        """In descending order of weight, with ties broken by support."""
        return self[np.lexsort((-np.nan_to_num(self.support), -self.weight))]

    def remap_constants(self, old_entities: Sequence[str], new_entities: Sequence[str]) -> Self:
        """Convert constants to ids in `new_entities`, and drop rules with a constant it lacks."""
        new_ids, missing_id = {name: i for i, name in enumerate(new_entities)}, -3
        # As negative indices, SELF and NONE select the last two items, and so map to themselves.
        id_map = np.array(
            [*(new_ids.get(name, missing_id) for name in old_entities), SELF, NONE], np.int32
        )
        remapped = replace(self, answer=id_map[self.answer], end=id_map[self.end])
        return remapped[(remapped.answer != missing_id) & (remapped.end != missing_id)]

    def get_atoms(self, index: int) -> list[Atom]:
        """The head of rule `index`, followed by its body."""
        body = [relation for relation in self.body[index].tolist() if relation >= 0]
        answer, end = int(self.answer[index]), int(self.end[index])
        variables: dict[int, int | str] = {SELF: "X", NONE: "Y"}
        terms: list[int | str] = ["X", *"ABCDEFGH"[: len(body)]]
        if answer == NONE or end != NONE:
            terms[-1] = variables.get(end, end)
        head = _build_atom(int(self.head[index]), "X", variables.get(answer, answer))
        return [head, *map(_build_atom, body, terms[:-1], terms[1:], strict=True)]


def reverse_bodies(bodies: ndarray) -> ndarray:
    """The inverse path of each padded body [n, L]."""
    columns = (bodies >= 0).sum(1, keepdims=True) - 1 - np.arange(bodies.shape[1])
    inverses = np.take_along_axis(bodies, columns, 1) ^ 1
    return np.where(columns >= 0, inverses, NONE).astype(np.int32)


def _build_atom(directed_relation: int, source: int | str, target: int | str) -> Atom:
    relation, is_inverse = divmod(directed_relation, 2)
    return Atom(relation, target, source) if is_inverse else Atom(relation, source, target)


def _pad_bodies(bodies: ndarray, min_length: int) -> ndarray:
    return np.pad(bodies, ((0, 0), (0, max(0, min_length - bodies.shape[1]))), constant_values=NONE)
