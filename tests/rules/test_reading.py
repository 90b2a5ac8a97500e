import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.common.errors import TercetError
from tercet.rules.language import NONE, SELF, Rules
from tercet.rules.reading import read_rules
from tercet.rules.writing import build_rule_table
from tests.rules import brute
from tests.rules.support import ENTITY_NAMES, RELATION_NAMES, assert_rules_equal
from tests.support import ROOT

VARIABLE_NAMES = ["x", "Y", "z2", "?who", "Q", "?person", "X", "a'", "?1"]


def format_texts(rule_file):
    return build_rule_table(rule_file.rules, ENTITY_NAMES, RELATION_NAMES)["rule"].to_list()


@given(st.randoms(use_true_random=False), st.integers(0, 1000))
def test_read_rules_accepts_any_atom_order_and_variable_names(read_content, generator, seed):
    rules, lines = brute.make_random_rules(seed, 8, len(ENTITY_NAMES)), []
    for index in range(len(rules)):
        terms = dict(zip("XYABCDEFG", generator.sample(VARIABLE_NAMES, 9), strict=True))
        terms |= {entity: f'"{name}"' for entity, name in enumerate(ENTITY_NAMES)}
        head, *atoms = (
            f"{RELATION_NAMES[atom.relation]}({terms[atom.subject]},{terms[atom.object]})"
            for atom in rules.get_atoms(index)
        )
        if rules.negated[index]:
            head = generator.choice(["not ", "!", "NOT  "]) + head
        conjunction = generator.choice([",", " & ", "&&", " and ", " ∧ "])
        body = conjunction.join(generator.sample(atoms, len(atoms)))
        variants = [f"{head} <= {body}", f"{head}:-{body}.", *[f"{body}==>{head}"] * bool(atoms)]
        lines.append(f"{rules.weight[index]:.1f} {generator.choice(variants)}  # a(X, Y); more")
    assert_rules_equal(read_content("\n".join(lines)).rules, rules)


@given(
    st.lists(st.sampled_from(["a(X, Y)", "h(Y,A)", "<=", "=>", "1", "not", " ", *'",;#()?\t\n\\']))
)
def test_read_rules_returns_rules_or_raises_tercet_error(read_content, tokens):
    try:
        assert len(read_content("".join(tokens)).rules)
    except TercetError as error:
        assert "my.rules" in str(error)


def test_read_rules_accepts_handwritten_syntax(read_content):
    rule_file = read_content(
        "\ufeff# Family\r\n\r\n"
        "  h(child, elder) <= a(middle, elder), a(child, middle)\r\n"
        '0,5: h(X, French) <= "born in"(X, New York); b(X, Y), a(Y, Paris) or a(X, _)\r\n'
        "// The NYT formulae\r\n"
        "x|<-of->|y:INV => !http://e.org/r#s\r\n"
        'h("X", X) <=\r\n'
    )
    assert format_texts(rule_file) == [
        "h(X, Y) <= a(X, A), a(A, Y)",
        'h(X, "French") <= "born in"(X, "New York")',
        'h(X, "French") <= b(X, A), a(A, "Paris")',
        'h(X, "French") <= a(X, A)',
        'not http://e.org/r#s(X, Y) <= "x|<-of->|y:INV"(X, Y)',
        'h("X", X) <=',
    ]
    assert rule_file.rules.weight.tolist() == [1, 0.5, 0.5, 0.5, 1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("h(X, Y) <= born_in(X, Y)", "Unknown relation 'born_in'. Did you mean 'born in'"),
        ("h(X, French) <= a(X, Pariss)", "Unknown entity 'Pariss'. Did you mean 'Paris'"),
        ('h(X, "Rome") <= a(X, "Rome")', "Unknown entity 'Rome'"),
        ("h(person, Y) <= a(person, Y)", 'Write \\?person or "person"'),
        ("h(X, Y) <= born in(X, Y)", "needs quotes"),
        ("h(X, Y) <= a(X, Y", "bracket is not closed"),
        ("h(X, Y) <= a(X)", "two terms"),
        ("h(X, Y) a(X, Y)", "no <="),
        ('h(X, "Paris) <= a(X, Y)', "quotes must be"),
        ('h(X, "C:\\d") <= a(X, Y)', "backslash"),
        ("h(X, Y), b(X, Y) <= a(X, Y)", "one head"),
        ("h(X, Y) <= not a(X, Y)", "only a head"),
        ("1.5 h(X, Y) <= a(X, Y)", "between 0 and 1"),
        ("NaN h(X, Y) <= a(X, Y)", "between 0 and 1"),
        ("1 2 h(X, Y) <= a(X, Y)", "with its weight"),
        ("h(X, Y) <= a(X, Z)", "missing from the body"),
        ("h(X, Y) <=", "missing from the body"),
        ("h(Paris, French) <= a(X, Z)", "no variable"),
        ("h(X, Y) <= a(X, Y), b(X, Y)", "not one path"),
        ("h(X, Y) <= a(X, Y), b(Y, Z)", "not one path"),
        ("h(X, Y) <= a(X, Paris), b(Y, French)", "not one path"),
        ("h(X, Y) <= a(X, A), a(A, A), b(A, Y)", "not one path"),
        ("h(X, X) <= a(X, A), b(A, X)", "not one path"),
        ("h(X0, X12) <= " + ", ".join(f"a(X{i}, X{i + 1})" for i in range(12)), "limit of 8"),
    ],
)
def test_invalid_rule_error_names_file_line_and_cause(read_content, line, cause):
    with pytest.raises(TercetError, match=f"my.rules, line 3: .*{cause}"):
        read_content(f"h(X, Y) <= a(X, Y); b(X, Y)\n\n{line}\nh(X, Y) <= b(Y, X)")


def test_read_rules_parses_anyburl_output(read_content):
    rule_file = read_content(
        "15\t10\t0.6666\th(X,Y) <= a(A,X), b(A,Y)\n"
        "5\t2\t0.4\th(Scott_(actor,_1985),Y) <= a(Y,person)\n"
        "5\t5\t1.0\th(me_myself_i,Y) <= b(A,Y)\n"
        "95\t50\t5.2E-1\th(X,Paris) <= \n"
        "9\t9\t1.0\th(X,X) <= a(X,A), b(A,X)\n"
    )
    assert format_texts(rule_file) == [
        "h(X, Y) <= a(A, X), b(A, Y)",
        'h("Scott_(actor,_1985)", X) <= a(X, "person")',
        "h(X, X) <= b(A, X)",
        'h(X, "Paris") <=',
    ]
    assert rule_file.rules.weight == pytest.approx([0.5, 0.2, 0.05, 0.005])
    assert "skipped 1 rules" in rule_file.notes[0]
    with pytest.raises(TercetError, match="line 2: expected AnyBURL"):
        read_content("15\t10\t0.6\th(X,Y) <= a(Y,X)\n15\t10\t0.6\th(X,Y")


def test_read_rules_parses_amie_output(read_content):
    rule_file = read_content(
        "Using HeadCoverage as pruning metric with minimum threshold 0.01\n"
        "Rule\tHead Coverage\tStd Confidence\tPCA Confidence\tPositive Examples\tBody size\n"
        "?f  b  ?b  ?a  born in  ?f   => ?a  h  ?b\t0.1\t0.2\t0.75\t8\t40\n"
        "?a  a  ?b  ?a  b  ?b   => ?a  h  ?b\t0.1\t0.2\t1\t8\t40\n"
        "?b  <http://e.org/r#s>  New York   => Paris  h  ?b\t0,1\t0,2\t0,25\t8\t40\n"
        "Mining done in 0.5 s\n3 rules mined.\n"
    )
    assert format_texts(rule_file) == [
        'h(X, Y) <= "born in"(X, A), b(A, Y)',
        'h("Paris", X) <= http://e.org/r#s(X, "New York")',
    ]
    assert rule_file.rules.weight.tolist() == [0.75, 0.25]
    assert "skipped 1 rules" in rule_file.notes[0]


@pytest.mark.parametrize(
    ("header", "measures", "expected_weight"),
    [
        ("Rule\tHead Coverage\tStd Confidence\tPositive Examples\n", "\t0.1\t0.25\t8", 0.25),
        ("Rule\tStandard Confidence\tHead Coverage\n", "\t0,25\t0,1", 0.25),
        ("Rule\tConfidence\n", "\t0.25", 0.25),
        ("", "\t0.1\t0.25", 0.25),
        ("", "\t0.1\t0.25\t0.75", 0.75),
        ("Rule\tHead Coverage\n", "\t0.1", 1),
    ],
)
def test_amie_weight_is_the_best_available_confidence(
    read_content, header, measures, expected_weight
):
    rule_file = read_content(f"{header}?a  a  ?b   => ?a  h  ?b{measures}\n")
    assert rule_file.rules.weight.tolist() == [expected_weight]


def test_read_rules_parses_a_stored_version_1_file():
    rules = read_rules(ROOT / "tests/stored/rules-1.txt", ENTITY_NAMES, RELATION_NAMES).rules
    expected = Rules.build(
        [4, 5, 0, 10, 2],
        [[6, 1], [8], [], [0], [0]],
        answer=[NONE, 3, 5, SELF, NONE],
        end=[NONE, 2, NONE, SELF, NONE],
        negated=[False, False, False, False, True],
        weight=[0.75, 0.5, 1e-8, 1, 1],
        support=[12, 3, 2, 7, np.nan],
        confidence=[0.8, 0.6, 0.1, 1, np.nan],
        pca_confidence=[0.9, 0.7, 0.2, 1, np.nan],
        head_coverage=[0.3, 0.01, 0.02, 0.5, np.nan],
        precision=[[0.5, 0.25], [0, 0.125], [0.001, 0], [1, 1], [np.nan, np.nan]],
    )
    assert_rules_equal(rules, expected)
