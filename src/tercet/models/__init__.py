"""The models. Importing this package registers the built-in ones."""

from tercet.models.base import MODELS, Model
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.bilinear import Bilinear, LatentFactor, Rescal
from tercet.models.embedding.diagonal import Analogy, ComplEx, DistMult
from tercet.models.embedding.distance import (
    RotatE,
    StructuredEmbedding,
    TransE,
    TransH,
    TransR,
    Unstructured,
)
from tercet.models.embedding.formula import Query, Weights, transform
from tercet.models.embedding.ntn import NTN, SingleLayer
from tercet.models.embedding.pair_mf import PairMF
from tercet.models.embedding.rmen import RMeN
from tercet.models.embedding.rule_enhanced import IterE, Kale, RuleTransE, RuleTransH, RuleTransR
from tercet.models.embedding.sme import BilinearSME, Hadamard, LinearSME
from tercet.models.hybrid.model import Hybrid
from tercet.models.path.drum import Drum
from tercet.models.path.neural_lp import NeuralLp
from tercet.models.symbolic.frequency import Frequency
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.models.trainable import TrainableModel

__all__ = [
    "MODELS",
    "NTN",
    "Analogy",
    "Bilinear",
    "BilinearSME",
    "ComplEx",
    "DistMult",
    "Drum",
    "EmbeddingModel",
    "Frequency",
    "Hadamard",
    "Hybrid",
    "IterE",
    "Kale",
    "LatentFactor",
    "LinearSME",
    "Model",
    "NeuralLp",
    "PairMF",
    "Query",
    "RMeN",
    "Rescal",
    "RotatE",
    "RuleOnly",
    "RuleTransE",
    "RuleTransH",
    "RuleTransR",
    "SingleLayer",
    "StructuredEmbedding",
    "TrainableModel",
    "TransE",
    "TransH",
    "TransR",
    "Unstructured",
    "Weights",
    "transform",
]
