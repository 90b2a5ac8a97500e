"""Builds the objects that a config names by `_target_`.

Only a config that the user composed may get here. `config.resuming` guards those from checkpoints.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from torch.optim import Optimizer

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.config.canonical import TARGET_KEY
from tercet.config.composition import add_working_directory_to_path, build_missing_extra_error
from tercet.config.settings import COMPONENT_SETTINGS, LoggerSettings, RunSettings, TrainerSettings
from tercet.config.targets import get_builtin_target
from tercet.models import Model
from tercet.training.negatives import NegativeSampler, SamplerFactory
from tercet.training.optimizer import ROW_OPTIMIZERS


def import_target(target: str, option: str) -> Any:
    add_working_directory_to_path()
    try:
        return get_object(target)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise TercetError(f"{option}.{TARGET_KEY}={target} cannot be imported: {cause}") from None


def resolve_model_target(model_config: dict[str, Any]) -> None:
    """If `model_config` has a `_target_`, import that class and set `name` to its name."""
    if target := model_config.get(TARGET_KEY):
        model_class = import_target(target, "model")
        if not (isinstance(model_class, type) and issubclass(model_class, Model)):
            raise TercetError(f"model.{TARGET_KEY}={target} must subclass tercet.models.Model.")
        model_config["name"] = model_class.name


def list_parameters(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """The named parameters of `function`, and whether it accepts any other keyword.

    A constructor's `**kwargs` are assumed to go to that of the base class.
    """
    functions = [function]
    if isinstance(function, type):
        functions = [
            vars(base)["__init__"] for base in function.__mro__[:-1] if "__init__" in vars(base)
        ]
    names: set[str] = set()
    for candidate in functions:
        parameters = inspect.signature(candidate).parameters.values()
        names |= {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            return names, False
    return names, bool(functions)


def bind_component(
    config: Mapping[str, Any], option: str, optional_keys: Collection[str] = ("name",)
) -> partial[Any]:
    """The `_target_` of `config`, with the other entries bound as keyword arguments.

    An entry in `optional_keys` is passed only if the target has a parameter of that name.
    """
    if not isinstance(config.get(TARGET_KEY), str):
        raise TercetError(f"{option} needs a {TARGET_KEY}: the import path of a class.")
    target = import_target(config[TARGET_KEY], option)
    parameters, accepts_any = list_parameters(target)
    arguments = {
        key: _instantiate_nested(value, f"{option}.{key}")
        for key, value in config.items()
        if key in parameters or key not in (TARGET_KEY, "_partial_", "_convert_", *optional_keys)
    }
    for key in () if accepts_any else arguments.keys() - parameters:
        raise build_unknown_name_error(f"option of {option}", key, parameters - {"self"})
    return partial(target, **arguments)


def _instantiate_nested(value: Any, option: str) -> Any:
    if isinstance(value, list):
        return [_instantiate_nested(item, option) for item in value]
    if not (isinstance(value, Mapping) and TARGET_KEY in value):
        return value
    add_working_directory_to_path()
    try:
        return instantiate(value, _convert_="all")
    except InstantiationException as error:
        raise TercetError(f"{option}: {error}") from None


def bind_group(settings: RunSettings, group: str) -> partial[Any] | None:
    """`bind_component` for a group in COMPONENT_SETTINGS; None if it has no `_target_`."""
    if not (config := settings.components.get(group)):
        return None
    return bind_component(config, group, COMPONENT_SETTINGS[group].model_fields)


def check_components(settings: RunSettings) -> None:
    """Import each `_target_` and check its arguments, so that a typo costs no loading time."""
    build_training_arguments(settings)
    bind_group(settings, "data")
    build_sampler_factory(settings)
    build_trainer_arguments(settings.trainer)
    for name, config in settings.callbacks.items():
        if config:
            bind_component(config, f"callbacks.{name}")
    for factory in _bind_loggers(settings.logger):
        # Lightning would fall back to tensorboardX, which drops what is logged after `fit`.
        if factory.func is TensorBoardLogger and not find_spec("tensorboard"):
            raise build_missing_extra_error("tensorboard")


def build_training_arguments(settings: RunSettings) -> dict[str, Any]:
    """The arguments of `TrainableModel.configure_training`."""
    loss: Any = settings.loss
    if custom_loss := bind_group(settings, "loss"):
        loss = custom_loss() if isinstance(custom_loss.func, type) else custom_loss
    scheduler = bind_group(settings, "scheduler")
    return {
        "loss": loss,
        "optimizer": _build_optimizer_factory(settings),
        "scheduler": scheduler
        and _SchedulerFactory(scheduler, settings.scheduler.interval, settings.scheduler.monitor),
        "lr_decay": settings.optimizer.lr_decay,
        "negatives": settings.negatives,
        "step_memory_mb": settings.trainer.memory_mb,
    }


def _build_optimizer_factory(settings: RunSettings) -> Callable[..., Optimizer]:
    options, factory = settings.optimizer, bind_group(settings, "optimizer")
    if factory is None:
        if options.name not in ROW_OPTIMIZERS:
            raise build_unknown_name_error("optimizer", options.name, ROW_OPTIMIZERS)
        arguments = options.model_dump(exclude={"name", "lr_decay"})
        return partial(ROW_OPTIMIZERS[options.name], **arguments)
    builtin_target = get_builtin_target("optimizer", options.name)
    is_row_optimizer = factory.func in ROW_OPTIMIZERS.values()
    if is_row_optimizer and builtin_target and factory.func is not get_object(builtin_target):
        raise TercetError(
            f"optimizer.name={options.name} conflicts with optimizer.{TARGET_KEY}. "
            f"Select the group instead, as in optimizer={options.name}."
        )
    return factory


@dataclass
class _SchedulerFactory:
    build_scheduler: Callable[[Optimizer], Any]
    interval: str
    monitor: str | None

    def __call__(self, optimizer: Optimizer) -> dict[str, Any]:
        scheduler = self.build_scheduler(optimizer)
        return {"scheduler": scheduler, "interval": self.interval, "monitor": self.monitor}


def build_sampler_factory(settings: RunSettings) -> SamplerFactory:
    if not (factory := bind_group(settings, "negatives")):
        return NegativeSampler
    if settings.negatives.name == "all":
        raise TercetError(f"negatives=all samples nothing, so it takes no negatives.{TARGET_KEY}.")
    return factory


def build_trainer_arguments(settings: TrainerSettings) -> dict[str, Any]:
    """The arguments that the user added with `+trainer.ARGUMENT=`."""
    parameters, arguments = list_parameters(Trainer)[0] - {"self"}, settings.model_extra or {}
    for key in arguments.keys() - parameters:
        raise build_unknown_name_error(
            "option of trainer", key, parameters | set(TrainerSettings.model_fields)
        )
    return {key: _instantiate_nested(value, f"trainer.{key}") for key, value in arguments.items()}


def build_callbacks(configs: Mapping[str, Mapping[str, Any] | None]) -> list[Callback]:
    return [
        bind_component(config, f"callbacks.{name}")() for name, config in configs.items() if config
    ]


def build_loggers(settings: LoggerSettings, output_directory: Path) -> list[Logger]:
    """Every logger but that of `logger=wandb`. `save_dir` defaults to `output_directory`."""
    loggers = []
    for factory in _bind_loggers(settings):
        has_save_dir = "save_dir" in list_parameters(factory.func)[0]
        if has_save_dir and not factory.keywords.get("save_dir"):
            factory = partial(factory, save_dir=str(output_directory))
        loggers.append(factory())
    return loggers


def uses_wandb_run(settings: LoggerSettings) -> bool:
    """Whether `logger=wandb` is selected, for which Tercet starts the run itself."""
    target = (settings.model_extra or {}).get(TARGET_KEY)
    return settings.name == "wandb" and target in (None, get_builtin_target("logger", "wandb"))


def _bind_loggers(settings: LoggerSettings) -> list[partial[Any]]:
    """The group holds either one logger, or a mapping from names to loggers."""
    config = settings.model_dump(exclude_unset=True)
    if uses_wandb_run(settings):
        return []
    if TARGET_KEY in config:
        return [bind_component(config, "logger")]
    if settings.name not in ("local", None):
        raise TercetError(f"logger.name={settings.name} needs a logger.{TARGET_KEY}.")
    entries = (settings.model_extra or {}).items()
    return [
        bind_component(entry if isinstance(entry, Mapping) else {}, f"logger.{name}")
        for name, entry in entries
    ]
