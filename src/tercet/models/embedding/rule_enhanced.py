"""The embedding models of published systems that train with rules.

Each model's preset selects the rule source and the injection method.
"""

from tercet.models.embedding.diagonal import Analogy
from tercet.models.embedding.distance import TransE, TransH, TransR


class Kale(TransE, name="kale"):
    """KALE (Guo et al., 2016): TransE, `s = -|h + r - t|`, with rules by `inject=joint`.

    With all vectors in the unit ball, a triple's truth value `1 + s / (3 sqrt(dim))` is in [0, 1].

    Options:

    - `norm`: the norm of the distance, 1 or 2. With 2, the truth value is `1 + s / 3`.
    - `constraint`: applies to the relation vectors as well as to the entity vectors.
    """

    def build(self, width: int) -> None:
        self.declare("r", width, constraint=self.options.constraint)
        self.truth_span = 3 * width**0.5 if self.options.norm == 1 else 3.0


class RuleTransE(TransE, name="rule_transe"):
    """Rule-enhanced TransE (Wang et al., 2019): `s = -|h + r - t|`, for `inject=algebraic`.

    Its options are those of `TransE`.
    """


class RuleTransH(TransH, name="rule_transh"):
    """Rule-enhanced TransH (Wang et al., 2019): `s = -|p(h) + r - p(t)|`, for `inject=algebraic`.

    The projection `p` and the options are those of `TransH`.
    """


class RuleTransR(TransR, name="rule_transr"):
    """Rule-enhanced TransR (Wang et al., 2019): `s = -|M h + r - M t|`, for `inject=algebraic`.

    Its options are those of `TransR`.
    """


class IterE(Analogy, name="itere"):
    """IterE (Zhang et al., 2019): the formula of `Analogy`, with axioms by `inject=iterative`."""
