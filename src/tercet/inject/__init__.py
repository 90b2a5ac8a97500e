"""Rule injection: methods that apply logical rules to an embedding model."""

from tercet.common.errors import TercetError
from tercet.inject.algebraic import AlgebraicInjection
from tercet.inject.iterative import IterativeInjection
from tercet.inject.joint import JointInjection
from tercet.inject.method import InjectionMethod
from tercet.inject.pre import PreInjection
from tercet.inject.settings import InjectSettings
from tercet.models import MODELS, Model

__all__ = [
    "METHODS",
    "InjectSettings",
    "InjectionMethod",
    "attach_injection",
    "require_compatible_model",
]

METHODS: dict[str, type[InjectionMethod]] = {
    "pre": PreInjection,
    "post": InjectionMethod,
    "joint": JointInjection,
    "algebraic": AlgebraicInjection,
    "iterative": IterativeInjection,
}


def require_compatible_model(model_class: type[Model], method_name: str) -> None:
    """Raise `TercetError`, listing the alternatives, unless the method supports `model_class`."""
    method = METHODS[method_name]
    if method.supports_model(model_class):
        return
    method_names = [name for name, other in METHODS.items() if other.supports_model(model_class)]
    model_names = sorted(name for name, other in MODELS.items() if method.supports_model(other))
    raise TercetError(
        f"inject={method_name} needs {method.model_requirement}, which model={model_class.name} "
        f"does not have. It takes inject={', '.join(['none', *method_names])}. "
        f"These models support inject={method_name}: {', '.join(model_names)}."
    )


def attach_injection(model: Model, settings: InjectSettings) -> None:
    """Set `model.injection`. Call its `prepare_training` before fitting."""
    if settings.name != "none":
        require_compatible_model(type(model), settings.name)
        model.injection = METHODS[settings.name](model, settings)
