"""Converting parsed atoms, which use names and come in any order, to rules over paths.

A term code is an entity id, a number below SELF for a variable, or NONE for padding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy import ndarray

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.graph.id_mapping import look_up_ids
from tercet.rules.formats.parsing import ENTITY, UNMARKED, VARIABLE, ParsedRules, deduplicate_texts
from tercet.rules.language import MAX_LENGTH, NONE, SELF, Rules, encode_directed_relation

_NOT_A_PATH = (
    "the body is not one path from the head's variable. Each atom must lead on to a new variable, "
    "as in h(X, Y) <= a(X, A), b(A, Y), and only the last may name an entity."
)


class _Atoms(NamedTuple):
    """All fields are [rules, atoms]; terms are term codes."""

    relations: ndarray
    subjects: ndarray
    objects: ndarray


class _Checker(NamedTuple):
    file: str
    line_numbers: ndarray  # [rules]

    def check_rules(self, is_invalid: ndarray, message: str | Callable[..., object]) -> None:
        """Raise for the first true item of `is_invalid` [rules, ...]. A callable gets its index."""
        if is_invalid.any():
            index = tuple(map(int, np.unravel_index(is_invalid.argmax(), is_invalid.shape)))
            cause = message if isinstance(message, str) else message(index)
            raise TercetError(f"{self.file}, line {self.line_numbers[index[0]]}: {cause}")


def assemble_rules(
    parsed: ParsedRules, entities: Sequence[str], relations: Sequence[str], file: str
) -> tuple[Rules, int]:
    """The rules, and the number of rules that were skipped because they are not paths."""
    checker, atom_indices = _Checker(file, parsed.line_numbers), parsed.atom_indices
    is_present = atom_indices != NONE
    is_negated = parsed.atoms["negated"].to_numpy()[atom_indices] & is_present
    checker.check_rules(is_negated[:, 1:], "only a head can be negated.")

    relation_names = parsed.atoms["relation"]
    relation_ids = _look_up_names(relation_names, relations)[atom_indices]
    checker.check_rules(
        (relation_ids == NONE) & is_present,
        lambda index: build_unknown_name_error(
            "relation", relation_names[int(atom_indices[index])], relations
        ),
    )
    term_codes = _encode_terms(parsed, entities, checker)
    columns, errors = _convert_to_paths(
        _Atoms(relation_ids, term_codes[:, ::2], term_codes[:, 1::2])
    )
    if not parsed.skip_non_paths:
        for message, is_invalid in errors.items():
            checker.check_rules(is_invalid, message)
    is_valid = ~np.any(list(errors.values()), axis=0)
    columns |= parsed.columns | {"negated": is_negated[:, 0]}
    rules = Rules.build(**{name: column[is_valid] for name, column in columns.items()})
    return rules, int((~is_valid).sum())


def _look_up_names(names: pl.Series, vocabulary: Sequence[str]) -> ndarray:
    """Ids, or NONE for an unknown name. An IRI matches with or without its angle brackets."""
    categories = pl.Enum(vocabulary)
    ids = look_up_ids(names, categories).numpy()
    unbracketed_ids = look_up_ids(names.str.replace("^<(.*)>$", "$1"), categories).numpy()
    return np.where(ids == NONE, unbracketed_ids, ids)


def _encode_terms(parsed: ParsedRules, entities: Sequence[str], checker: _Checker) -> ndarray:
    """Term codes [rules, 2 * atoms], with each atom's subject before its object.

    An unmarked name is a variable if it occurs more than once in its rule, and else an entity.
    """
    atoms, atom_indices = parsed.atoms, parsed.atom_indices
    marked_names, terms = deduplicate_texts(pl.concat([atoms["subject"], atoms["object"]]))
    terms = terms.reshape(2, -1).T[atom_indices].reshape(len(atom_indices), -1)
    is_present = (atom_indices != NONE).repeat(2, 1)
    terms[~is_present] = NONE
    kinds, names = marked_names.str.head(1).to_numpy(), marked_names.str.slice(1)
    entity_ids = np.where(kinds == VARIABLE, NONE, _look_up_names(names, entities))

    def describe_ambiguity(index: tuple[int, int]) -> str:
        name = names[int(terms[index])]
        return f'{name} may be a variable or the entity of that name. Write ?{name} or "{name}".'

    is_unknown = ((kinds == ENTITY) & (entity_ids == NONE))[terms]
    if (is_unmarked := (kinds == UNMARKED)[terms] & is_present).any():
        is_repeated = sum(terms == column[:, None] for column in terms.T) > 1
        is_entity = entity_ids[terms] != NONE
        is_unknown |= is_unmarked & ~is_repeated & ~is_entity
        checker.check_rules(is_unmarked & is_repeated & is_entity, describe_ambiguity)
    checker.check_rules(
        is_unknown & is_present,
        lambda index: build_unknown_name_error("entity", names[int(terms[index])], entities),
    )
    variable_codes = SELF - 1 - np.arange(len(entity_ids))
    return np.append(np.where(entity_ids == NONE, variable_codes, entity_ids), NONE)[terms]


def _convert_to_paths(atoms: _Atoms) -> tuple[dict[str, ndarray], dict[str, ndarray]]:
    """Columns of Rules, and for each error message a mask of the rules to which it applies."""
    head = _Atoms(*(field[:, 0] for field in atoms))
    body = _Atoms(*(field[:, 1:] for field in atoms))
    is_inverse = head.subjects >= 0
    sources = np.where(is_inverse, head.objects, head.subjects)  # X, in a valid rule
    targets = np.where(is_inverse, head.subjects, head.objects)
    is_closed = (targets < 0) & (targets != sources)
    lengths = (body.subjects != NONE).sum(1)
    paths, last_terms, is_not_path = _order_atoms(body, lengths, sources)

    def is_in_body(terms: ndarray) -> ndarray:
        return ((terms == body.subjects.T) | (terms == body.objects.T)).any(0)

    lacks_variable = (is_closed & ~is_in_body(targets)) | (~is_in_body(sources) & (lengths > 0))
    errors = {
        f"the body is longer than the limit of {MAX_LENGTH} atoms.": lengths > MAX_LENGTH,
        "the head has no variable.": sources >= 0,
        "a variable of the head is missing from the body.": lacks_variable,
        _NOT_A_PATH: is_not_path | (is_closed & (last_terms != targets)),
    }
    ends_at_source = (last_terms == sources) & (lengths > 0)
    columns = {
        "head": encode_directed_relation(head.relations, is_inverse),
        "body": paths[:, :MAX_LENGTH],
        "answer": np.select([is_closed, targets == sources], [NONE, SELF], targets),
        "end": np.select([last_terms >= 0, ends_at_source], [last_terms, SELF], NONE),
    }
    return columns, errors


def _order_atoms(
    body: _Atoms, lengths: ndarray, sources: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Traverse each body from its term in `sources`.

    Returns the directed relations in that order, the last term, and whether the body is no path.
    """
    subjects, objects = body.subjects, body.objects
    is_unvisited = subjects != NONE
    paths = np.full(subjects.shape, NONE, np.int32)
    last_terms, is_invalid = sources.copy(), np.zeros(len(sources), bool)
    for depth in range(min(paths.shape[1], MAX_LENGTH)):
        rows = np.flatnonzero(lengths > depth)
        terms = last_terms[rows]
        has_term = ((terms == subjects[rows].T) | (terms == objects[rows].T)).T
        is_incident = is_unvisited[rows] & has_term
        next_atoms = rows, is_incident.argmax(1)
        is_inverse = subjects[next_atoms] != terms
        last_terms[rows] = np.where(is_inverse, subjects[next_atoms], objects[next_atoms])
        is_inner_loop = (last_terms[rows] == terms) & (lengths[rows] > 1)
        is_invalid[rows] |= (is_incident.sum(1) != 1) | (terms >= 0) | is_inner_loop
        paths[rows, depth] = encode_directed_relation(body.relations[next_atoms], is_inverse)
        is_unvisited[next_atoms] = False
    return paths, last_terms, is_invalid
