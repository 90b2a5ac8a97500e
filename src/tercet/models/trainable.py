"""Models that learn by gradient steps: Lightning's training hooks around the loss of a batch."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar, override

import numpy as np
import torch
from pytorch_lightning.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, ReduceLROnPlateau

from tercet.common.errors import TercetError
from tercet.graph.graph import Graph
from tercet.graph.index import TripleIndex
from tercet.models.base import Model
from tercet.training.batches import Batch, BatchBuilder, BatchGroup, convert_batch_to_triples
from tercet.training.cuda_graphs import CudaGraphRunner
from tercet.training.distributed import RowExchangeStrategy, average_dense_gradients
from tercet.training.losses import CustomLoss, Loss, LossFunction
from tercet.training.negatives import NegativeSettings
from tercet.training.optimizer import RowAdagrad, RowOptimizer
from tercet.training.tables import RowGradient, list_tables

type OptimizerFactory = Callable[[Iterable[Tensor]], Optimizer]
# It returns a scheduler, or Lightning's `lr_scheduler` dictionary.
type SchedulerFactory = Callable[[Optimizer], Any]

TRAINING_ARGUMENTS = ("loss", "optimizer", "scheduler", "lr_decay", "negatives", "step_memory_mb")


class TrainableModel(Model):
    """A model with weights. A subclass defines `compute_batch_loss`.

    The constructor also takes the arguments of `configure_training`.
    """

    trainable = True
    supports_custom_loss: ClassVar[bool] = False
    by_relation = False  # whether each block of a batch must hold one relation
    # Whether a GPU may replay a step as a CUDA graph. The loss must then depend only on the
    # batch's tensors, the weights and PyTorch's random numbers. A subclass that overrides
    # `compute_batch_loss` does not inherit it.
    replayable = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        names = {"compute_batch_loss", "replayable"}
        nearest_class = next(base for base in cls.__mro__ if names & vars(base).keys())
        if "replayable" not in vars(nearest_class):
            cls.replayable = False

    def __init__(self, graph: Graph, **options: Any) -> None:
        arguments = {name: options.pop(name) for name in TRAINING_ARGUMENTS if name in options}
        super().__init__(graph, **options)
        TrainableModel.configure_training(self, **arguments)
        self.epoch_fact_count, self.epoch_losses = 0, list[Tensor]()
        self._cuda_graph_runner: CudaGraphRunner | None = None
        self._batch_builder: BatchBuilder | None = None  # for a DataLoader of triples

    def configure_training(
        self,
        loss: Loss | LossFunction | Mapping[str, Any] | None = None,
        optimizer: OptimizerFactory = RowAdagrad,
        scheduler: SchedulerFactory | None = None,
        lr_decay: float = 1.0,
        negatives: NegativeSettings | Mapping[str, Any] | None = None,
        step_memory_mb: float = 512,
    ) -> None:
        """Set how `Trainer.fit` trains this model.

        Args:
            loss: A built-in loss or its settings, or a function of the positive scores [B] and
                the negative scores [B, N] that returns each fact's loss [B].
            optimizer: A function of the parameters, such as `partial(torch.optim.AdamW, lr=0.01)`.
            scheduler: A function of the optimizer, such as `partial(StepLR, step_size=5)`.
            lr_decay: The factor on the learning rate after each epoch, if `scheduler` is None.
            negatives: How negatives are drawn for a DataLoader of triples. A `GraphDataModule` has
                its own setting.
            step_memory_mb: A batch whose activations need more is processed in chunks.
        """
        if callable(loss):
            loss = CustomLoss(function=loss)
        if isinstance(loss, CustomLoss) and not self.supports_custom_loss:
            raise TercetError(f"model={self.name} has a fixed loss, and takes no loss function.")
        self.loss = Loss.parse(loss or {}, "loss.")  # type: ignore[arg-type]
        self.negatives = NegativeSettings.parse(negatives or {}, "negatives.")  # type: ignore[arg-type]
        self.optimizer_factory, self.scheduler_factory = optimizer, scheduler
        self.lr_decay, self.step_memory_mb = lr_decay, step_memory_mb

    @abstractmethod
    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """The sum of each fact's loss times its entry in `batch.weights`."""

    def compute_step_loss(self, batch: Batch) -> Tensor:
        loss = self.compute_batch_loss(batch)
        rule_loss = self.injection.compute_loss(self, batch) if self.injection else None
        return loss if rule_loss is None else loss + rule_loss

    # Optimizer and scheduler

    @override
    def configure_optimizers(self) -> Any:
        optimizer = self.optimizer_factory([p for p in self.parameters() if p.requires_grad])
        scheduler = (self.scheduler_factory or self.build_default_scheduler)(optimizer)
        if scheduler is None:
            return optimizer
        config = scheduler if isinstance(scheduler, dict) else {"scheduler": scheduler}
        if isinstance(config["scheduler"], ReduceLROnPlateau) and not config.get("monitor"):
            is_maximized = config["scheduler"].mode == "max"
            config["monitor"] = (
                f"val/{self.suite.selection_metric}" if is_maximized else "train/loss"
            )
        return {"optimizer": optimizer, "lr_scheduler": config}

    def build_default_scheduler(self, optimizer: Optimizer) -> Any:
        return ExponentialLR(optimizer, self.lr_decay) if self.lr_decay != 1 else None

    @property
    def row_optimizer(self) -> RowOptimizer | None:
        """The Trainer's optimizer, if it is a row-wise one."""
        optimizers = self.trainer.optimizers
        return optimizers[0] if optimizers and isinstance(optimizers[0], RowOptimizer) else None

    @property
    def sparse_optimizer(self) -> RowOptimizer | None:
        """`row_optimizer`, unless the strategy needs dense gradients."""
        optimizer = self.row_optimizer
        return optimizer if optimizer and optimizer.is_sparse else None

    @override
    def on_fit_start(self) -> None:
        super().on_fit_start()
        trainer, self._batch_builder = self.trainer, None
        if not (optimizer := self.row_optimizer):
            return
        if getattr(trainer.precision_plugin, "scaler", None):
            raise TercetError("precision=16-mixed needs a PyTorch optimizer. Use bf16-mixed.")
        strategy = trainer.strategy
        is_dense = isinstance(strategy, DDPStrategy) and not isinstance(
            strategy, RowExchangeStrategy
        )
        optimizer.attach_tables(list_tables(self), is_sparse=not is_dense)
        clips_values = trainer.gradient_clip_algorithm == "value"
        optimizer.max_gradient_value = trainer.gradient_clip_val if clips_values else None
        optimizer.max_gradient_norm = None if clips_values else trainer.gradient_clip_val

    @override
    def on_fit_end(self) -> None:
        for table in list_tables(self):
            table.records_row_gradients = False
        self._cuda_graph_runner = self._batch_builder = None
        super().on_fit_end()

    @override
    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if isinstance(self.trainer.strategy, RowExchangeStrategy) and not self.row_optimizer:
            average_dense_gradients(self.parameters())

    @override
    def configure_gradient_clipping(self, *arguments: Any, **keywords: Any) -> None:
        if not self.row_optimizer:  # which clips the gradient rows itself
            super().configure_gradient_clipping(*arguments, **keywords)

    @override
    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        with ExitStack() as stack:
            for table in () if self.row_optimizer else list_tables(self):
                stack.enter_context(table.constrain_dense_update())
            super().optimizer_step(*arguments, **keywords)

    # Steps

    @property
    def can_group_steps(self) -> bool:
        """Whether one `training_step` may take many steps, because nothing counts Lightning's."""
        trainer = self.trainer
        counts_steps = (
            trainer.max_steps != -1
            or trainer.min_steps
            or trainer.accumulate_grad_batches > 1
            or trainer.limit_train_batches != 1.0
            or trainer.val_check_interval != 1.0
            or isinstance(trainer.limit_train_batches, int)
            or isinstance(trainer.val_check_interval, int)
            or any(config.interval == "step" for config in trainer.lr_scheduler_configs)
            or any(map(_counts_steps, trainer.callbacks))  # type: ignore[attr-defined]
        )
        return bool(self.sparse_optimizer) and not counts_steps

    @property
    def supports_cuda_graphs(self) -> bool:
        is_customized = "compute_batch_loss" in vars(self) or isinstance(self.loss, CustomLoss)
        return self.replayable and not is_customized

    def get_training_progress(self, batch_count: int) -> float:
        """The finished fraction of training, after `batch_count` batches of the current epoch."""
        trainer = self.trainer
        epoch_count = self.current_epoch + batch_count / trainer.num_training_batches
        epoch_progress = epoch_count / (trainer.max_epochs or 1)  # negative if there is no limit
        return min(max(epoch_progress, trainer.global_step / (trainer.max_steps or 1), 0), 1)

    def run_warmup_step(self, batch: Batch) -> None:
        """A step that changes no weight, so that kernels compile and errors appear early."""
        self.compute_step_loss(batch).backward()
        if optimizer := self.sparse_optimizer:
            gradients = optimizer.take_gradients()
            optimizer.apply_gradients([RowGradient(ids[:0], rows[:0]) for ids, rows in gradients])
        self.zero_grad()

    @override
    def on_train_epoch_start(self) -> None:
        # With a seed per epoch, a checkpoint needs no random state to resume exactly.
        epoch_seed = self.seed, self.current_epoch, self.trainer.global_rank
        torch.manual_seed(hash(epoch_seed))
        self._generator = np.random.default_rng(epoch_seed)
        self.epoch_fact_count, self.epoch_losses = 0, []

    @override
    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        """Train on an item of an `EpochLoader`, or on triples of ids from any DataLoader."""
        if isinstance(batch, BatchGroup):
            batches, (loss, step_losses) = batch, self._take_steps(batch)
        else:
            batches = self._build_batches(convert_batch_to_triples(batch, self.graph))
            loss, step_losses = self._sum_losses(batches)
        self._log_losses(step_losses, batches)
        # Reading a loss synchronizes with the GPU, so there it is done once per epoch.
        if self.device.type != "cuda":
            self._require_finite_losses(len(self.epoch_losses) - 1)
        elif self.trainer.is_last_batch:
            self._require_finite_losses(0)
        return loss

    def _take_steps(self, batches: list[Batch]) -> tuple[Tensor, Tensor]:
        """Return the loss for Lightning's optimizer step, and the loss of each batch."""
        trainer, optimizer = self.trainer, self.sparse_optimizer
        if not optimizer or trainer.accumulate_grad_batches > 1:
            return self._sum_losses(batches)
        take_step = partial(self._take_step, optimizer)
        is_single_gpu = self.device.type == "cuda" and trainer.world_size == 1
        if is_single_gpu and self.supports_cuda_graphs and self.can_group_steps:
            runner = self._cuda_graph_runner = self._cuda_graph_runner or CudaGraphRunner(take_step)
            constants = optimizer, *(group["lr"] for group in optimizer.param_groups)
            losses = torch.stack([runner.run_step(batch, constants) for batch in batches])
            return losses.sum().requires_grad_(), losses  # Lightning's step gets no gradient
        earlier_losses = [take_step(batch) for batch in batches[:-1]]
        loss = self.compute_step_loss(batches[-1])
        return loss, torch.stack([*earlier_losses, loss.detach()])

    def _take_step(self, optimizer: RowOptimizer, batch: Batch) -> Tensor:
        loss = self.compute_step_loss(batch)
        with torch.autocast(loss.device.type, enabled=False):
            loss.backward()
            optimizer.apply_gradients(optimizer.take_gradients())
        return loss.detach()

    def _sum_losses(self, batches: list[Batch]) -> tuple[Tensor, Tensor]:
        losses = torch.stack([self.compute_step_loss(batch) for batch in batches])
        return losses.sum(), losses.detach()

    def _build_batches(self, triples: Tensor) -> BatchGroup:
        """Add negatives to `triples` [n, 3]. The batches together are one optimizer step."""
        if self._batch_builder is None:
            graph = self.graph
            self._batch_builder = BatchBuilder(
                graph,
                TripleIndex(graph.train, len(graph.entities), len(graph.relations)),
                self.negatives,
                len(triples),
                by_relation=self.by_relation,
                device=self.device,
            )
        array = triples.cpu().numpy()
        plans = self._batch_builder.plan_batches(array, self._generator)
        return self._batch_builder.build_batches(array, plans, self._generator)

    def _log_losses(self, step_losses: Tensor, batches: list[Batch]) -> None:
        fact_count = sum(batch.fact_count for batch in batches)
        self.epoch_fact_count += fact_count
        self.epoch_losses.append(step_losses)
        mean_loss = step_losses.sum() * (batches[0].nominal_size / fact_count)
        self.log("train/loss_step", mean_loss, prog_bar=True)
        self.log(
            "train/loss",
            mean_loss,
            on_step=False,
            on_epoch=True,
            batch_size=fact_count,
            sync_dist=True,
        )

    def _require_finite_losses(self, first_call_index: int) -> None:
        losses = torch.cat(self.epoch_losses[first_call_index:])
        is_finite = losses.isfinite()
        # A NaN in one process must stop all of them, or the others would wait for it.
        failure_count = self.trainer.strategy.reduce((~is_finite).sum(), reduce_op="sum")
        if failure_count:
            earlier_step_count = sum(map(len, self.epoch_losses[:first_call_index]))
            step = earlier_step_count + int(is_finite.int().argmin()) + 1
            raise TercetError(
                f"The loss of {self.name} became NaN or infinite at step {step} of epoch "
                f"{self.current_epoch + 1}. Lower optimizer.lr."
            )


def _counts_steps(callback: Any) -> bool:
    if isinstance(callback, ModelCheckpoint):
        return callback._every_n_train_steps > 0
    return isinstance(callback, GradientAccumulationScheduler)
