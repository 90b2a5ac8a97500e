"""The baseline of each model, and the options that make both equal. It does not import PyKEEN."""

from typing import NamedTuple

from benchmarks.common import DIM


class PykeenSpec(NamedTuple):
    name: str
    arguments: dict[str, int]
    tercet_overrides: list[str]  # which give Tercet's model the same formula and constraint


# By Tercet's model name.
PYKEEN_SPECS = {
    "ntn": PykeenSpec("ntn", {"num_slices": 4}, ["model.slices=4"]),
    "transe": PykeenSpec(
        "transe", {"scoring_fct_norm": 1}, ["model.norm=1", "model.constraint=unit"]
    ),
    "distmult": PykeenSpec("distmult", {}, ["model.constraint=unit"]),
    "transh": PykeenSpec("transh", {"scoring_fct_norm": 2}, ["model.norm=2"]),
    "complex": PykeenSpec("complex", {}, []),
    "rotate": PykeenSpec("rotate", {}, ["model.norm=2"]),
    "unstructured": PykeenSpec("um", {"scoring_fct_norm": 1}, ["model.norm=1"]),
    "rescal": PykeenSpec("rescal", {}, []),
    "transr": PykeenSpec(
        "transr", {"relation_dim": DIM}, ["model.norm=1", "model.constraint=ball"]
    ),
    "se": PykeenSpec("se", {"scoring_fct_norm": 1}, ["model.norm=1", "model.constraint=unit"]),
}
# The options of the models that PyKEEN lacks. Their baseline is the formula in tests/naive.py.
NAIVE_MODEL_OPTIONS = {"slm": {"slices": 4}, "sme_linear": {}, "hadamard": {}, "sme_bilinear": {}}
MODELS_WITH_BASELINE = (*PYKEEN_SPECS, *NAIVE_MODEL_OPTIONS)


def get_matching_overrides(model_name):
    """Return the overrides that make Tercet's model equivalent to its baseline."""
    if model_name in PYKEEN_SPECS:
        return PYKEEN_SPECS[model_name].tercet_overrides
    options = NAIVE_MODEL_OPTIONS.get(model_name, {})
    return [f"model.{option}={value}" for option, value in options.items()]
