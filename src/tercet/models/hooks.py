"""Lightning's hooks for calibration, validation, testing and prediction."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any, override

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.evaluation.loader import TaskLoader, TaskStep
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Report, Scorer
from tercet.graph.graph import Graph, create_empty_triples
from tercet.training.batches import convert_batch_to_triples


class EvaluatedModule(LightningModule):
    """The part of `Model` that Lightning's loops call.

    `fit` ends with `calibrate`. `validate`, `test` and `predict` leave the model unchanged. They
    take the loaders of a `GraphDataModule`, or any DataLoader of triples of ids.
    """

    thresholds: Tensor  # [R]
    calibration_slope: Tensor  # [], zero until calibrated

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.register_buffer("thresholds", torch.zeros(len(graph.relations)))
        self.register_buffer("calibration_slope", torch.zeros(()))
        # Tensors and plain data that other packages store in checkpoints, by package name.
        self.extras: dict[str, Any] = {}
        self.report = Report()  # of the latest validation or test
        self.calibration_report = Report()  # the validation metrics that `calibrate` measured
        self._default_suite: EvaluationSuite | None = None
        self._received_triples: list[Tensor] = []  # from a DataLoader, in the current epoch
        self._evaluation_context: ExitStack | None = None

    @property
    @abstractmethod
    def scorer(self) -> Scorer: ...

    @abstractmethod
    def transfer_to_graph(self, graph: Graph) -> Scorer: ...

    @property
    def suite(self) -> EvaluationSuite:
        """The evaluation protocol of the Trainer's datamodule, or else the default one."""
        if suite := getattr(getattr(self.trainer, "datamodule", None), "suite", None):
            return suite
        self._default_suite = self._default_suite or EvaluationSuite(self.graph)
        return self._default_suite

    @override
    def setup(self, stage: str) -> None:
        graph = self.suite.graph
        if (graph.entities, graph.relations) != (self.graph.entities, self.graph.relations):
            raise TercetError(
                "The datamodule's entities or relations differ from the model's, so their ids "
                "would not match. Build the model from `datamodule.graph`."
            )
        if stage == "fit":
            self.graph = graph  # the graph in a checkpoint has no validation facts

    # Fitting. A model without weights has one empty training step.

    @override
    def configure_optimizers(self) -> Any:
        return None

    @override
    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        self.trainer.should_stop = True
        return torch.zeros((), device=self.device, requires_grad=True)

    @override
    def on_fit_start(self) -> None:
        self.reset_calibration()

    @override
    def on_fit_end(self) -> None:
        self.extras.pop("has_no_validation", None)
        if not len(self.suite.graph.valid):
            self.extras["has_no_validation"] = True
            return
        device = self.device  # Lightning has already moved the model off the accelerator
        self.to(self.trainer.strategy.root_device)
        self._calibrate_with_checkpoints()
        self.to(device)

    # Calibration

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration_slope)

    def calibrate(self, suite: EvaluationSuite) -> None:
        """Fit everything that depends on the final weights, on the validation split of `suite`."""
        was_training = self.training
        self.eval()
        with torch.no_grad():
            self.fit_scorer(suite)
            self.calibration_report = suite.calibrate_scorer(self.scorer)
            self.fit_verdicts(suite)
        self.train(was_training)

    def fit_scorer(self, suite: EvaluationSuite) -> None:
        """The step of `calibrate` that may change the scores. Thresholds are fitted after it."""

    def fit_verdicts(self, suite: EvaluationSuite) -> None:
        """The last step of `calibrate`: fit the probabilities and verdicts that users get."""

    def reset_calibration(self) -> None:
        self.calibration_slope.zero_()

    def _calibrate_with_checkpoints(self) -> None:
        """Calibrate this model, and the best and last files of each `ModelCheckpoint`."""
        paths = [
            path
            for callback in self.trainer.checkpoint_callbacks
            if isinstance(callback, ModelCheckpoint)
            for path in (callback.best_model_path, callback.last_model_path)
            if path
        ]
        if not paths:
            return self.calibrate(self.suite)
        strategy, suite = self.trainer.strategy, self.suite
        final_weights = deepcopy(self.state_dict())
        self.calibrate(suite)
        calibrated_state = deepcopy((self.state_dict(), self.extras, self.calibration_report))
        for path in dict.fromkeys(paths):
            strategy.barrier()
            checkpoint = strategy.checkpoint_io.load_checkpoint(path)
            if _have_equal_tensors(checkpoint["state_dict"], final_weights):
                self._load_calibrated_state(*calibrated_state)
            else:
                self.load_state_dict(checkpoint["state_dict"])
                self.calibrate(suite)
            checkpoint["state_dict"] = self.state_dict()
            self.on_save_checkpoint(checkpoint)
            strategy.barrier()
            strategy.save_checkpoint(checkpoint, path)
        strategy.barrier()
        self._load_calibrated_state(*calibrated_state)

    def _load_calibrated_state(
        self, state_dict: dict[str, Tensor], extras: dict[str, Any], report: Report
    ) -> None:
        self.load_state_dict(state_dict)
        self.extras, self.calibration_report = deepcopy(extras), report

    @contextmanager
    def _calibrate_temporarily(self, suite: EvaluationSuite) -> Iterator[None]:
        """Give a model that `fit` has not calibrated thresholds for one evaluation."""
        if self.is_calibrated or self._is_fitting or not len(suite.graph.valid):
            yield
            return
        thresholds, extras = self.thresholds.clone(), deepcopy(self.extras)
        try:
            suite.calibrate_scorer(self.scorer)
            yield
        finally:
            self.thresholds.copy_(thresholds)
            self.calibration_slope.zero_()
            self.extras = extras

    # Validation and testing

    @property
    def _is_fitting(self) -> bool:
        return self.trainer.state.fn == "fit"

    @override
    def validation_step(self, batch: Any, batch_index: int) -> None:
        if not isinstance(batch, TaskStep):
            self._received_triples.append(convert_batch_to_triples(batch, self.graph).cpu())
        elif not self.trainer.sanity_checking:
            with torch.autocast(self.device.type, enabled=False):
                batch.loader.run_steps(batch.step_index + 1)

    @override
    def test_step(self, batch: Any, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    @override
    def predict_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> Tensor:
        """The scores [n] of a batch of triples of ids."""
        with torch.autocast(self.device.type, enabled=False):
            return self.scorer.score_triples(convert_batch_to_triples(batch, self.graph))

    @override
    def on_validation_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.val_dataloaders, self.suite)

    @override
    def on_test_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.test_dataloaders, self.suite)

    @override
    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation(self.trainer.val_dataloaders, "valid")

    @override
    def on_test_epoch_end(self) -> None:
        self._finish_evaluation(self.trainer.test_dataloaders, "test")

    @override
    def teardown(self, stage: str) -> None:
        self._close_evaluation_context()

    def _close_evaluation_context(self) -> None:
        if self._evaluation_context:
            self._evaluation_context.close()
        self._evaluation_context = None

    def _start_evaluation(self, loader: Any, suite: EvaluationSuite) -> None:
        self._close_evaluation_context()
        self._received_triples = []
        if not isinstance(loader, TaskLoader) or self.trainer.sanity_checking:
            return
        self._evaluation_context = ExitStack()
        self._evaluation_context.enter_context(self._calibrate_temporarily(suite))
        test_graph = suite.graph.inference if self.trainer.testing else None
        loader.start_tasks(self.transfer_to_graph(test_graph) if test_graph else self.scorer)

    def _finish_evaluation(self, loader: Any, split: str) -> None:
        if self.trainer.sanity_checking:
            return
        if not isinstance(loader, TaskLoader):
            loader = self._start_tasks_on_received_triples(split)
        self.report = loader.finish_tasks()
        self._close_evaluation_context()
        for name, value in self.report.metrics.items():
            # All processes have the same value, which `max` preserves exactly.
            self.log(name.replace("select/", "val/"), value, sync_dist=True, reduce_fx="max")

    def _start_tasks_on_received_triples(self, split: str) -> TaskLoader:
        """Evaluate the triples that a DataLoader gave, with the graph's facts as the filter."""
        trainer, triples = self.trainer, torch.cat(self._received_triples)
        if trainer.world_size > 1:
            triples_by_rank: list[Any] = [None] * trainer.world_size
            torch.distributed.all_gather_object(triples_by_rank, triples)
            triples = torch.cat(triples_by_rank)
        suite = _build_suite_for_triples(self.graph, split, triples.unique(dim=0))
        if self._is_fitting:
            self._default_suite = suite  # `calibrate` uses the same validation facts
        calibration_suite = self.suite if split == "test" else suite
        can_classify = self.is_calibrated or len(calibration_suite.graph.valid)
        names = {"link", "classify"} if can_classify else {"link"}
        tasks = suite.build_tasks(split, names, selecting=self._is_fitting)
        loader = TaskLoader(tasks, trainer.global_rank, trainer.world_size)
        self._start_evaluation(loader, calibration_suite)
        return loader


def _have_equal_tensors(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    return all(torch.equal(tensor.cpu(), second[name].cpu()) for name, tensor in first.items())


def _build_suite_for_triples(graph: Graph, split: str, triples: Tensor) -> EvaluationSuite:
    """A suite in which the sorted, distinct `triples` are `split`. Its old facts still filter."""
    if torch.equal(graph.get_facts(split).unique(dim=0), triples):
        return EvaluationSuite(graph)
    changes: dict[str, Any] = {split: triples, f"{split}_negatives": create_empty_triples()}
    suite = EvaluationSuite(replace(graph, **changes, inference=None))
    suite.replaced_facts[split] = graph.get_facts(split)
    return suite
