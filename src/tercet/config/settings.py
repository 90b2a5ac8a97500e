"""A run's resolved config as typed settings. Parsing imports and instantiates nothing."""

from typing import Any, Literal, get_args

import torch
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.common.settings import Settings
from tercet.config.canonical import TARGET_KEY
from tercet.config.rules import RuleSettings
from tercet.data.settings import DataSettings
from tercet.evaluation.suite import EvaluationSettings, TaskName
from tercet.inject import InjectSettings
from tercet.models import MODELS, EmbeddingModel, Model
from tercet.models.base import find_model_class
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings


class EntitySettings(Settings):
    name: Literal["free", "words", "text"]
    own: bool
    words: bool
    vectors: str | None = None
    encoder: str | None = None
    length: PositiveFloat = 1.0


class OptimizerSettings(Settings):
    name: str = "adagrad"
    lr: PositiveFloat = 0.1
    lr_decay: float = Field(default=1.0, gt=0, le=1)
    matrix_lr_scale: NonNegativeFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0


class SchedulerSettings(Settings):
    name: str = "none"
    interval: Literal["epoch", "step"] = "epoch"
    monitor: str | None = None


class TrainerSettings(Settings):
    """Any further key is an argument of Lightning's Trainer, and is in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    max_epochs: PositiveInt = 100
    patience: PositiveInt | None = 10
    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto"
    devices: PositiveInt = 1
    num_nodes: PositiveInt = 1
    precision: Literal["32-true", "bf16-mixed"] = "32-true"
    memory_mb: PositiveFloat = 512
    progress: bool = True

    @property
    def device_type(self) -> str:
        is_cpu_fallback = self.accelerator == "auto" and not torch.cuda.is_available()
        if self.accelerator == "cpu" or is_cpu_fallback:
            return "cpu"
        if (gpu_count := torch.cuda.device_count()) < self.devices:
            raise TercetError(
                f"trainer.devices={self.devices} needs as many GPUs, and {gpu_count} were found. "
                "Set trainer.accelerator=cpu to use processes on the CPU."
            )
        return "cuda"


class LoggerSettings(Settings):
    """The options of `logger=wandb`. Any further key is in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    name: str | None = "local"
    project: str = "tercet"
    entity: str | None = None
    mode: Literal["auto", "online", "offline"] = "auto"


# The groups whose `_target_` may take arguments besides these settings.
COMPONENT_SETTINGS: dict[str, type[Settings]] = {
    "data": DataSettings,
    "loss": Loss,
    "negatives": NegativeSettings,
    "optimizer": OptimizerSettings,
    "scheduler": SchedulerSettings,
}


class RunSettings(Settings):
    seed: NonNegativeInt = Field(lt=2**32)
    tasks: list[TaskName] | None = Field(min_length=1)
    resume: str | None
    init: str | None
    pretrain: str | None
    imports: list[str]
    about: dict[str, Any] = Field(default_factory=dict)  # of an experiment; no run reads it
    evaluation: EvaluationSettings
    model: dict[str, Any]
    data: DataSettings
    entities: EntitySettings
    loss: Loss
    negatives: NegativeSettings
    optimizer: OptimizerSettings
    scheduler: SchedulerSettings = Field(default_factory=SchedulerSettings)
    trainer: TrainerSettings
    logger: LoggerSettings
    callbacks: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    rules: RuleSettings = Field(default_factory=RuleSettings)
    inject: InjectSettings = Field(default_factory=InjectSettings)
    # The unparsed config of each group in COMPONENT_SETTINGS that has a `_target_`.
    components: dict[str, dict[str, Any]] = Field(exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _extract_components(cls, config: dict[str, Any]) -> dict[str, Any]:
        config, components = dict(config), {}
        for group, settings_class in COMPONENT_SETTINGS.items():
            if isinstance(values := config.get(group), dict) and TARGET_KEY in values:
                components[group] = values
                config[group] = {
                    k: v for k, v in values.items() if k in settings_class.model_fields
                }
                if group in ("loss", "negatives") and not _is_valid_name(settings_class, values):
                    del config[group]["name"]  # a label for the user's class
        return config | {"components": components}

    @property
    def model_class(self) -> type[Model]:
        name = str(self.model.get("name"))
        if not (model_class := find_model_class(name)):
            raise build_unknown_name_error("model", name, MODELS)
        return model_class

    @property
    def model_options(self) -> dict[str, Any]:
        options = {k: v for k, v in self.model.items() if k not in ("name", TARGET_KEY)}
        if issubclass(self.model_class.get_core_class(options), EmbeddingModel):
            options |= {"entity_vectors": self.entities.own, "word_vectors": self.entities.words}
        return options

    @property
    def core_class(self) -> type[Model]:
        return self.model_class.get_core_class(self.model_options)

    @property
    def reads_descriptions(self) -> bool:
        return self.entities.words or self.entities.encoder is not None


def _is_valid_name(settings_class: type[Settings], values: dict[str, Any]) -> bool:
    choices = get_args(settings_class.model_fields["name"].annotation)
    return "name" not in values or values["name"] in choices
