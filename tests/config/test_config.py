import pytest
from omegaconf import OmegaConf

from tercet.common.errors import TercetError
from tercet.config.composition import compose_config, flatten_config, list_choices
from tercet.config.presets import CONFIG_DIRECTORY, DEFAULT_CHOICES
from tercet.config.settings import RunSettings
from tercet.config.validation import validate_settings
from tercet.models import MODELS
from tercet.pipeline.train import run_training

GROUPS = (
    "model",
    "data",
    *DEFAULT_CHOICES,
    "scheduler",
    "trainer",
    "logger",
    "callbacks",
    "experiment",
)
PRESETS = [
    (path.stem, data, section)
    for path in sorted((CONFIG_DIRECTORY / "preset").glob("*.yaml"))
    for data, section in OmegaConf.to_container(OmegaConf.load(path)).items()
    if data != "like"
]


@pytest.mark.parametrize(
    "override", [f"{group}={choice}" for group in GROUPS for choice in list_choices(group)]
)
def test_every_group_choice_composes_to_valid_settings(override):
    group, choice = override.split("=")
    prerequisites = ["data=clicks"] if choice == "listed" else []
    prerequisites += (
        ["model=rule_only", "data=fb122"] if group == "rules" and choice != "none" else []
    )
    prerequisites += [f"rules.path={__file__}"] if choice in ("file", "checkpoint") else []
    prerequisites += ["model=transe"] if group == "inject" else []
    config = compose_config([override, *prerequisites, "trainer.accelerator=cpu"])
    validate_settings(RunSettings.parse(config))
    assert group in ("trainer", "callbacks", "experiment") or config[group]["name"] == choice


@pytest.mark.parametrize("name", list_choices("model"))
def test_model_config_lists_all_options(name):
    settings = RunSettings.parse(compose_config([f"model={name}"]))
    assert set(settings.model_options) == set(MODELS[name].Options.model_fields)


@pytest.mark.parametrize(
    ("model", "data", "section"), PRESETS, ids=[f"{model}-{data}" for model, data, _ in PRESETS]
)
def test_every_preset_is_applied(model, data, section):
    model = "transe" if model == "_any" else model
    config = compose_config([f"model={model}", f"data={'folder' if data == 'general' else data}"])
    validate_settings(RunSettings.parse(config))
    assert flatten_config(section).items() <= flatten_config(config).items()


def test_command_line_overrides_preset():
    base_overrides = ["model=ntn", "data=fb13"]
    preset_config = compose_config(base_overrides)
    choices = {"loss": "margin", "negatives": "uniform", "entities": "free", "optimizer": "sgd"}
    group_overrides = [f"{group}={choice}" for group, choice in choices.items()]
    config = compose_config([*base_overrides, *group_overrides, "model.dropout=0.01"])
    for group, choice in choices.items():
        assert preset_config[group]["name"] != choice == config[group]["name"]
    assert config["optimizer"] == compose_config(["model=frequency", "optimizer=sgd"])["optimizer"]
    assert config["negatives"]["side"] == "either"
    assert config["model"] == preset_config["model"] | {"dropout": 0.01}
    assert (
        compose_config([*base_overrides, f"optimizer={preset_config['optimizer']['name']}"])
        == preset_config
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=transe model.norm=3", r"model\.norm=3"),
        ("model.dim=wide", r"model\.dim='wide'"),
        ("model.dim=0", r"model\.dim=0"),
        ("+model.heads=2", r"model\.heads=2"),
        ("model.heads=2", r"model\.heads"),
        ("model=nope", "(?s)Could not find 'model/nope'.*transe"),
        ("optimizer.lr=nan", r"optimizer\.lr"),
        ("negatives.count=-1", r"negatives\.count=-1"),
        ("tasks=[rank]", "'link', 'classify', 'relation', 'rerank', 'map' or 'rules'"),
        ("model=frequency entities=words", "learns no weights"),
        ("data.inference_path=other", "only the entities that it was trained on"),
        ("model=frequency data.unseen_share=0.1", "only the entities that it was trained on"),
        ("data.unseen_share=0.1 data.inference_path=other", "set only one"),
        ("negatives=bernoulli negatives.side=tail", "chooses the side itself"),
        ("model.reciprocal=true negatives.side=tail", "never be trained"),
        ("entities.vectors=glove.txt", r"entities\.words=true"),
        ("+trainer.gradient_clip=1", "gradient_clip_val"),
        ("model._target_=absent.Model", "cannot be imported"),
        ("model._target_=torch.nn.Linear", "must subclass"),
        ("optimizer=adamw +optimizer.beta=0.9", "betas"),
        ("optimizer.name=adam", "Select the group"),
        ("+callbacks.timer.duration=1", "callbacks.timer needs a _target_"),
        ("model=drum loss._target_=torch.sub", "trains only with loss=softmax"),
        ("init=absent.ckpt", "no such file"),
        ("imports=[absent_module]", "Cannot import absent_module"),
        ("trainer.accelerator=cuda trainer.devices=99", "GPUs"),
    ],
)
def test_invalid_options_are_rejected_before_data_is_loaded(overrides, message, tmp_path):
    with pytest.raises(TercetError, match=message):
        run_training(
            compose_config(["data=folder", "data.path=absent", *overrides.split()]), tmp_path
        )
