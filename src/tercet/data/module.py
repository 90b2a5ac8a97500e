"""The LightningDataModule that serves any graph."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, override

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from tercet.common.errors import TercetError
from tercet.data.benchmarks import read_benchmark_config
from tercet.data.loading import build_graph_from_frames, load_graph
from tercet.data.settings import DataSettings
from tercet.data.source import parse_data_argument
from tercet.evaluation.loader import TaskLoader
from tercet.evaluation.suite import EvaluationSettings, EvaluationSuite, TaskName
from tercet.evaluation.task import Report, Scorer, Task
from tercet.graph.graph import Graph
from tercet.graph.index import TripleIndex
from tercet.training.batches import STEPS_PER_CALL, BatchBuilder, EpochLoader
from tercet.training.negatives import NegativeSampler, NegativeSettings, SamplerFactory


class GraphDataModule(LightningDataModule):
    """Serves training batches with negatives, and the evaluation tasks of a graph.

    Outside a Trainer, the loaders are plain DataLoaders of triples of ids.

    Args:
        data: A benchmark's name, a path, a DataFrame, a dict of DataFrames by split, or a `Graph`.
        batch_size: Facts per optimizer step, in each process.
        negatives: The options of the `negatives` config group.
        tasks: The tasks to report; by default, `link` and `classify`.
        evaluation: The options of the config's `evaluation` section.
        seed: The seed of shuffling and negative sampling; by default, the model's.
        can_rank: False if ranking all entities is too costly to select the best epoch by.
        sampler: A `NegativeSampler` subclass, or a function with the same arguments.
        steps_per_call: Optimizer steps per Lightning batch. By default it is 32, and 1 if the
            optimizer is not row-wise or an argument of the Trainer counts batches.
        descriptions: Whether to read the entities' descriptions, for word vectors.
        **data_options: Options of the `data` config group, such as `held_out`.
    """

    suite_class: ClassVar[type[EvaluationSuite]] = EvaluationSuite

    def __init__(
        self,
        data: Any = "demo",
        batch_size: int = 512,
        negatives: NegativeSettings | Mapping[str, Any] | None = None,
        tasks: Sequence[TaskName] | None = None,
        evaluation: EvaluationSettings | Mapping[str, Any] | None = None,
        seed: int | None = None,
        can_rank: bool = True,
        *,
        sampler: SamplerFactory = NegativeSampler,
        steps_per_call: int | None = None,
        descriptions: bool = False,
        **data_options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(data, Graph):
            source = parse_data_argument(data)
            values = read_benchmark_config(source.name) if source.name else {"path": source.path}
            data_settings = DataSettings.parse(values | data_options, "data.")
            data = self._load_graph(data_settings, source.frames, descriptions)
        elif data_options:
            raise TercetError(f"A Graph is used as it is, so {sorted(data_options)} cannot apply.")
        self.graph: Graph = data
        self.batch_size, self.seed, self.steps_per_call = batch_size, seed, steps_per_call
        self.negatives = NegativeSettings.parse(negatives or {}, "negatives.")  # type: ignore[arg-type]
        self.sampler = sampler
        settings = EvaluationSettings.parse(evaluation or {}, "evaluation.")  # type: ignore[arg-type]
        self.suite = self.suite_class(self.graph, tasks, settings, can_rank)
        # The tasks that run after each epoch, besides the one that selects the best epoch.
        self.fit_tasks: Collection[str] = self.suite.tasks
        # If set, `validate` reports these results of `Model.calibrate` instead of repeating them.
        self.calibration_report: Report | None = None

    def _load_graph(
        self, settings: DataSettings, frames: Mapping[str, Any] | None, descriptions: bool
    ) -> Graph:
        if frames is None:
            return load_graph(settings, descriptions)
        return build_graph_from_frames(frames, settings)

    @cached_property
    def train_index(self) -> TripleIndex:
        return TripleIndex(self.graph.train, len(self.graph.entities), len(self.graph.relations))

    @property
    def _active_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer and not self.trainer.state.stopped else None

    @override
    def setup(self, stage: str) -> None:
        self.suite.is_on_gpu = bool(
            self.trainer and self.trainer.strategy.root_device.type == "cuda"
        )

    @override
    def train_dataloader(self) -> Iterable[Any]:
        if not (trainer := self._active_trainer):
            return self._build_triple_loader(self.graph.train, shuffle=True)
        model: Any = trainer.lightning_module
        if not model.trainable:
            return range(1)  # one empty step
        known, injection = self.train_index, model.injection
        if injection and injection.inferred_positives is not None:
            triples = torch.cat([self.graph.train, injection.inferred_positives])
            known = TripleIndex(triples, known.entity_count, known.relation_count)
        builder = BatchBuilder(
            self.graph,
            known,
            self.negatives,
            self.batch_size,
            by_relation=model.by_relation,
            sampler=self.sampler,
            device=trainer.strategy.root_device,
        )
        return EpochLoader(
            builder,
            steps_per_call=self.steps_per_call or (STEPS_PER_CALL if model.can_group_steps else 1),
            seed=model.seed if self.seed is None else self.seed,
            get_epoch=lambda: trainer.current_epoch,
            rank=trainer.global_rank,
            world_size=trainer.world_size,
            get_inferred_triples=lambda: injection.get_epoch_triples(model) if injection else None,
        )

    @override
    def val_dataloader(self) -> Iterable[Any]:
        if not (trainer := self._active_trainer):
            return self._build_triple_loader(self.graph.valid)
        suite, report = self.suite, None
        if not len(self.graph.valid):
            return []
        if trainer.state.fn == "fit":
            names = {suite.get_task_name(suite.selection_metric), *self.fit_tasks} - {"rules"}
            tasks = [suite.build_selection_task(name=name) for name in sorted(names)]
        else:
            names = {*suite.tasks, *suite.calibration_tasks}
            if report := self.calibration_report:
                names -= suite.calibration_tasks
            tasks = suite.build_tasks("valid", names, suite.validation_fact_count)
        return TaskLoader(tasks, trainer.global_rank, trainer.world_size, earlier_report=report)

    @override
    def test_dataloader(self) -> Iterable[Any]:
        if not (trainer := self._active_trainer):
            return self._build_triple_loader(self.graph.test)
        if not len(self.graph.test_graph.test):
            raise TercetError("The data has no test split.")
        model: Any = trainer.lightning_module
        suite = self.suite
        fact_count = self.batch_size if trainer.fast_dev_run else None  # type: ignore[attr-defined]
        scorers: dict[Task, Scorer] = {}
        for name, component in ({} if self.graph.inference else model.get_components()).items():
            for task in suite.build_tasks("test", {"link", "map"} & {*suite.tasks}, fact_count):
                task.prefix, scorers[task] = f"test/{name}", component
        tasks = [*suite.build_tasks("test", suite.tasks, fact_count), *scorers]
        return TaskLoader(tasks, trainer.global_rank, trainer.world_size, scorers)

    @override
    def predict_dataloader(self) -> DataLoader:
        """The test facts."""
        return self._build_triple_loader(self.graph.test)

    def _build_triple_loader(self, triples: Tensor, shuffle: bool = False) -> DataLoader:
        return DataLoader(TensorDataset(triples), batch_size=self.batch_size, shuffle=shuffle)
