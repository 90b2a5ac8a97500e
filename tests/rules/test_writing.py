from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.common.errors import TercetError
from tercet.rules.counting import measure_rules
from tercet.rules.language import MEASURES, NONE, SELF, Rules
from tercet.rules.writing import can_export_to_anyburl, format_anyburl_rules, format_tercet_rules
from tests.rules import brute
from tests.rules.support import ENTITY_NAMES, RELATION_NAMES, assert_rules_equal

KEYWORD_NAMES = ["X", "?x", "not", "or", "NaN", "1", "0.5"]
PUNCTUATION_NAMES = ["//", "#", '"', "\\", "a(X, Y) <= ", "=> ?a b", ""]


def generate_names(count):
    name = st.one_of(
        st.text(max_size=6),
        st.sampled_from(KEYWORD_NAMES + PUNCTUATION_NAMES),
        st.text('"\\(),#;<=> \tXu', max_size=6),
    )
    return st.lists(name, min_size=count, max_size=count, unique=True)


@given(generate_names(9), generate_names(3), st.integers(0, 1000))
def test_tercet_format_round_trips_all_names_and_columns(read_content, entities, relations, seed):
    rules, generator = brute.make_random_rules(seed, 12, longest=8), np.random.default_rng(seed)
    values = (generator.random((7, 12)) ** 9).astype(np.float32)
    values[1:][generator.random((6, 12)) < 0.2] = np.nan
    columns = dict(zip(("weight", *MEASURES), values[:5], strict=True))
    rules = replace(rules, **columns, precision=values[5:].T)
    content = b"".join(format_tercet_rules(rules, entities, relations, ["hello"]))
    rule_file = read_content(content, entities, relations)
    assert_rules_equal(rule_file.rules, rules)
    assert "# hello" in rule_file.comments


def test_anyburl_format_round_trips_with_exact_counts(read_content):
    facts, edges = brute.make_random_facts(0)
    rules, entities = measure_rules(brute.make_random_rules(0), edges), [f"e{i}" for i in range(9)]
    rules = rules[can_export_to_anyburl(rules)]
    content = b"".join(format_anyburl_rules(rules, entities, RELATION_NAMES))
    columns = "head", "body", "answer", "end"
    assert_rules_equal(read_content(content, entities).rules, rules, columns)
    for index, line in enumerate(content.decode().splitlines()):
        conclusions = brute.find_conclusions(rules, index, facts)
        assert line.split("\t")[:2] == [str(len(conclusions)), str(len(conclusions & facts))]


def test_anyburl_format_uses_its_variable_names_and_rejects_spaces():
    rules = Rules.build([5, 4], [[0, 3], []], answer=[0, SELF], end=NONE, support=1, confidence=0.5)
    content = b"".join(format_anyburl_rules(rules, ENTITY_NAMES, RELATION_NAMES))
    assert content.decode().splitlines() == [
        "2\t1\t0.5\th(Paris,Y) <= a(Y,A), b(B,A)",
        "2\t1\t0.5\th(X,me_myself_i) <= ",
    ]
    with pytest.raises(TercetError, match="cannot hold the name 'New York'"):
        list(format_anyburl_rules(rules, ["New York"], RELATION_NAMES))
