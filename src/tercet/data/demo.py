"""A generated family tree: readable names, and relations that rules can infer."""

from dataclasses import dataclass
from itertools import permutations

import polars as pl
from numpy.random import RandomState

from tercet.graph.id_mapping import COLUMNS

_FIRST_NAMES = {
    "female": "Ada Bea Cleo Dora Elsa Fay Gwen Hana Iris June Kira Lena Mia Nora Opal Pia Rosa",
    "male": "Abel Ben Carl Dan Emil Finn Gus Hugo Ivan Jon Karl Leo Max Nils Otto Paul Rolf",
}
_SURNAMES = (
    "Alder Ash Aspen Beech Birch Cedar Cherry Elder Elm Fir Hazel Holly Juniper Larch Laurel "
    "Linden Maple Myrtle Oak Olive Pine Poplar Rowan Sage Spruce Sumac Teak Walnut Willow Yew"
)
_TOWNS = "Northgate Eastmere Southwick Westfall Highmoor Lowbridge Oldport Newhaven"
_GENERATION_COUNT = 4


@dataclass(eq=False)
class _Person:
    name: str
    gender: str
    surname: str
    parents: tuple[_Person, ...]


def generate_family_tree(seed: int = 0) -> pl.DataFrame:
    """The facts of four generations, as the columns head, relation, tail and label."""
    random = RandomState(seed)  # its stream is the same in every NumPy version
    people: dict[str, _Person] = {}
    facts: set[tuple[str, str, str]] = set()

    def add_person(gender: str, surname: str, parents: tuple[_Person, ...] = ()) -> _Person:
        name = base_name = f"{random.choice(_FIRST_NAMES[gender].split())}_{surname}"
        duplicate_count = 1
        while name in people:
            duplicate_count += 1
            name = f"{base_name}_{duplicate_count}"
        people[name] = _Person(name, gender, surname, parents)
        return people[name]

    genders = list(_FIRST_NAMES)
    generation = [add_person(gender, name) for name in _SURNAMES.split() for gender in genders]
    towns_by_person: dict[str, str] = {}
    for _ in range(_GENERATION_COUNT - 1):
        shuffled = [generation[index] for index in random.permutation(len(generation))]
        women = [person for person in shuffled if person.gender == "female"]
        men = [person for person in shuffled if person.gender == "male"]
        generation = []
        for wife, husband in zip(women, men, strict=False):
            if wife.surname == husband.surname or set(wife.parents) & set(husband.parents):
                continue
            facts |= {(wife.name, "wife_of", husband.name), (husband.name, "husband_of", wife.name)}
            children = [
                add_person(str(random.choice(genders)), husband.surname, (wife, husband))
                for _ in range(random.randint(2, 5))
            ]
            town = str(random.choice(_TOWNS.split()))
            towns_by_person |= {person.name: town for person in (wife, husband, *children)}
            generation += children
    facts |= {(name, "lives_in", town) for name, town in towns_by_person.items()}
    facts |= {(person.name, "has_gender", person.gender) for person in people.values()}
    for head, tail in permutations(people.values(), 2):
        facts |= {(head.name, relation, tail.name) for relation in _list_relations(head, tail)}
    return pl.DataFrame(sorted(facts), COLUMNS, orient="row").with_columns(label=True)


def _is_sibling(person: _Person, other: _Person) -> bool:
    return person is not other and bool(person.parents) and person.parents == other.parents


def _list_relations(head: _Person, tail: _Person) -> list[str]:
    """The kinship relations that hold from `head` to `tail`."""
    conditions = {
        ("mother_of", "father_of"): head in tail.parents,
        ("daughter_of", "son_of"): tail in head.parents,
        ("sister_of", "brother_of"): _is_sibling(head, tail),
        ("grandmother_of", "grandfather_of"): any(
            head in parent.parents for parent in tail.parents
        ),
        ("aunt_of", "uncle_of"): any(_is_sibling(head, parent) for parent in tail.parents),
    }
    return [
        male_relation if head.gender == "male" else female_relation
        for (female_relation, male_relation), is_true in conditions.items()
        if is_true
    ]
