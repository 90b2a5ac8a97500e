"""The stage that gives a run's rules to its model."""

from tercet.config.rules import RuleSettings
from tercet.data.settings import DataSettings
from tercet.graph.graph import Graph
from tercet.inject import InjectionMethod
from tercet.models import Model
from tercet.pipeline.preparation import prepare_rules
from tercet.rules.language import Rules
from tercet.rules.mining import MiningSettings


def assign_rules(
    model: Model, settings: RuleSettings, data: DataSettings, stored_rules: Rules | None = None
) -> None:
    """Set `model.rules` and ground them for training. A resumed run passes its `stored_rules`."""
    if settings.name == "none":
        return
    graph, method = model.graph, model.injection

    def load_rules(graph: Graph, mining: MiningSettings = settings) -> Rules:
        assert isinstance(mining, RuleSettings)  # a model only adjusts a copy of `settings`
        return prepare_rules(mining, data, graph, model.seed)

    def get_rules(mining: MiningSettings) -> Rules:
        return load_rules(graph, mining) if stored_rules is None else stored_rules

    rules = (
        model.mine_rules(settings, get_rules) if settings.name == "mined" else get_rules(settings)
    )
    source_rule_count = len(rules)
    if isinstance(method, InjectionMethod) and stored_rules is None:
        rules = method.filter_rules(model, method.mine_additional_rules(model, rules, load_rules))
    model.rules = rules  # only the final rules, because an interrupted run stores them
    if not isinstance(method, InjectionMethod):
        return
    batch_size = min(data.batch_size, len(graph.train))
    graph.notes.append(method.prepare_training(model, batch_size, model.seed))
    if not len(rules):
        graph.notes.append(
            f"inject={method.settings.name} can use none of the {source_rule_count:,} rules, so it "
            "changes nothing. A lower inject.min_weight admits more."
        )
