"""A brute-force reference for rule semantics, which enumerates every variable binding.

`facts` is a set of (head, relation, tail) tuples throughout.
"""

import random

import torch

from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.language import MEASURES, NONE, SELF, Rules


def make_random_facts(seed, entities=9, relations=3, facts=45):
    """Random facts, self-loops included, and their AdjacencyIndex. The arguments are counts."""
    generator = random.Random(seed)
    sizes = entities, relations, entities
    triples = {tuple(map(generator.randrange, sizes)) for _ in range(facts)}
    return triples, build_adjacency_index(torch.tensor(sorted(triples)), entities, relations)


def make_random_rules(seed, count=60, entities=9, relations=3, longest=5, negated=0.15):
    """Rules of every shape, each negated with probability `negated`."""
    generator, parts = random.Random(seed), []
    for _ in range(count):
        constants = generator.choices(range(entities), k=2)
        answer = generator.choice([NONE, NONE, NONE, SELF, *constants])
        if answer == NONE:
            length = generator.randint(1, longest)
        else:
            length = generator.choice([0, 1, 1, 1, 2, 3])
        ends = [NONE, generator.randrange(entities), *[SELF] * (length == 1)]
        parts.append(
            Rules.build(
                [generator.randrange(2 * relations)],
                [generator.choices(range(2 * relations), k=length)],
                answer=answer,
                end=generator.choice(ends) if answer != NONE and length else NONE,
                negated=generator.random() < negated,
                weight=generator.randint(1, 9) / 10,
            )
        )
    return Rules.concatenate(parts)


def find_groundings(rules, index, facts):
    """Each (conclusion, premises) of rule `index`."""
    head, *body = atoms = rules.get_atoms(index)
    terms = {term for atom in atoms for term in (atom.subject, atom.object)}
    constants = {term for term in terms if isinstance(term, int)}
    bindings = [{"X": entity} for entity in {entity for fact in facts for entity in fact[::2]}]
    for atom in body:
        bindings = [
            extended
            for binding in bindings
            for fact in facts
            if (extended := _unify_atom(atom, fact, binding))
        ]
    allows_self_loop = rules.closed[index] and len(body) == 1
    return {
        (_ground_atom(head, binding), tuple(_ground_atom(atom, binding) for atom in body))
        for binding in bindings
        if allows_self_loop or len({*binding.values(), *constants}) == len(binding) + len(constants)
    }


def _unify_atom(atom, fact, binding):
    """`binding`, extended so that `atom` becomes `fact`, or None if that is impossible."""
    if atom.relation != fact[1]:
        return None
    assignments = (atom.subject, fact[0]), (atom.object, fact[2])
    extended = {term: entity for term, entity in assignments if isinstance(term, str)} | binding
    return extended if _ground_atom(atom, extended) == fact else None


def _ground_atom(atom, binding):
    return (
        binding.get(atom.subject, atom.subject),
        atom.relation,
        binding.get(atom.object, atom.object),
    )


def find_conclusions(rules, index, facts):
    return {conclusion for conclusion, _ in find_groundings(rules, index, facts)}


def find_counted_conclusions(rules, index, facts):
    """The conclusions, less the self-loops that a symmetry rule concludes from themselves."""
    head, *body = rules.get_atoms(index)
    is_symmetry = head == (head.relation, "X", "Y") and body == [(head.relation, "Y", "X")]
    triples = find_conclusions(rules, index, facts)
    return {triple for triple in triples if not is_symmetry or triple[0] != triple[2]}


def compute_measures(rules, index, facts):
    """The expected support, confidence, PCA confidence and head coverage."""
    predictions = find_counted_conclusions(rules, index, facts)
    head_facts = {fact for fact in facts if fact[1] == rules.head[index] // 2}
    entities_by_column = {column: {fact[column] for fact in head_facts} for column in (0, 2)}
    pca_column = 2 * (rules.head[index] % 2)
    if rules.closed[index] and len(entities_by_column[2]) > len(entities_by_column[0]):
        pca_column = 2
    pca_predictions = {
        triple for triple in predictions if triple[pca_column] in entities_by_column[pca_column]
    }
    correct = predictions - facts if rules.negated[index] else predictions & facts
    return [
        len(correct),
        len(correct) / max(len(predictions), 1),
        len(correct & pca_predictions) / max(len(pca_predictions), 1),
        len(correct & head_facts) / max(len(head_facts), 1),
    ]


def get_measures(rules, index):
    """The measures that rule `index` stores."""
    return [float(getattr(rules, name)[index]) for name in MEASURES]
