"""Snapshots for the Trainer of Hugging Face. The probe calls `install`.

A resume starts as one from a checkpoint that holds only the Trainer's own counters. The rest is
loaded from the snapshot as training begins.
"""

from __future__ import annotations

import functools
import os
import pickle
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from . import link, modules
from .data_position import DataPosition
from .patches import replaced
from .session import Session, Snapshot, newer_checkpoint

_LOADERS = (
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_load_scaler",
    "_load_rng_state",
)


def install(module: Any) -> None:
    train = module.Trainer.train

    @functools.wraps(train)
    def train_with_snapshots(
        self: Any, resume_from_checkpoint: Any = None, *more: Any, **keywords: Any
    ) -> Any:
        agent = link.connect()
        with ExitStack() as undo:
            # A search over hyperparameters has no one state to go back to.
            if agent and keywords.get("trial", more[0] if more else None) is None:
                run = _Run(module, self, Session(agent), undo)
                resume_from_checkpoint = run.prepare(resume_from_checkpoint)
            return train(self, resume_from_checkpoint, *more, **keywords)

    module.Trainer.train = train_with_snapshots


class _Callbacks:
    """Those that say what their state is, such as early stopping."""

    def __init__(self, trainer: Any) -> None:
        self._callbacks = [
            each
            for each in trainer.callback_handler.callbacks
            if callable(getattr(each, "state", None))
        ]

    def state_dict(self) -> list[Any]:
        return [
            (type(each).__name__, each.state().get("attributes", {})) for each in self._callbacks
        ]

    def load_state_dict(self, states: list[Any]) -> None:
        for callback, (kind, attributes) in zip(self._callbacks, states):
            if type(callback).__name__ == kind:
                vars(callback).update(attributes)


class _Run:
    """One call of `train`."""

    def __init__(self, module: Any, trainer: Any, session: Session, undo: ExitStack) -> None:
        self._module, self._trainer, self._session, self._undo = module, trainer, session, undo
        self._resuming: Snapshot | None = None
        self._data: DataPosition | None = None
        self._skipped = 0  # The batches that the Trainer takes to be used.
        self._last_step = -1
        self._history = (0, pickle.dumps([]))  # The length of the log, and its pickle.
        undo.callback(session.close)

    def prepare(self, checkpoint: Any) -> Any:
        """Returns the checkpoint to resume from."""
        trainer, session = self._trainer, self._session
        with session.guard():
            self._refuse_unsupported()
            optimizer = trainer.args.optim if trainer.optimizer is None else "its own"
            self._resuming = session.find_snapshot(
                f"{modules.describe(trainer.model)} {optimizer}",
                lambda found: self._object_to(found, checkpoint),
            )
            self._wrap(trainer.callback_handler, "on_train_begin", self._begin_training)
            self._wrap(trainer.callback_handler, "on_epoch_begin", self._begin_epoch)
            self._wrap(trainer, "get_batch_samples", self._get_batches)
        return self._stand_in_for_checkpoint(self._resuming) if self._resuming else checkpoint

    def _refuse_unsupported(self) -> None:
        trainer = self._trainer
        if not all(
            hasattr(trainer, name) for name in (*_LOADERS, "get_batch_samples")
        ) or not hasattr(self._module, "skip_first_batches"):
            raise NotImplementedError("they do not know this version of transformers")
        plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
        for name, is_used in {
            "DeepSpeed": trainer.is_deepspeed_enabled,
            "FSDP1": trainer.is_fsdp_enabled and getattr(plugin, "fsdp_version", 1) == 1,
            "XLA": trainer.args.device.type == "xla",
            "auto_find_batch_size": trainer.args.auto_find_batch_size,
        }.items():
            if is_used:
                raise NotImplementedError(f"they do not support {name}")

    def _object_to(self, snapshot: Snapshot, checkpoint: Any) -> str:
        own_step = 0
        with suppress(Exception):  # It may have been cut short by the failure.
            if checkpoint is True:
                checkpoint = self._module.get_last_checkpoint(self._trainer.args.output_dir)
            path = os.path.join(checkpoint, self._module.TRAINER_STATE_NAME)
            own_step = self._module.TrainerState.load_from_json(path).global_step
        return "" if snapshot.beats(own_step) else newer_checkpoint(snapshot, own_step)

    def _wrap(self, owner: Any, name: str, wrapper: Any) -> None:
        self._undo.enter_context(
            replaced(owner, name, functools.partial(wrapper, getattr(owner, name)))
        )

    def _stand_in_for_checkpoint(self, snapshot: Snapshot) -> str:
        trainer, module = self._trainer, self._module
        self._until_resumed = self._undo.enter_context(ExitStack())
        enter = self._until_resumed.enter_context
        folder: str = enter(tempfile.TemporaryDirectory(prefix="rankwatch-"))
        state = module.TrainerState()
        vars(state).update(
            snapshot.position["trainer"], log_history=pickle.loads(snapshot.position["log"])
        )
        state.save_to_json(os.path.join(folder, module.TRAINER_STATE_NAME))
        for name in _LOADERS:
            self._undo.enter_context(replaced(trainer, name, lambda *_, **__: None))
        enter(replaced(trainer, "_load_callback_state", lambda: None))
        enter(replaced(trainer.args, "ignore_data_skip", False))
        enter(replaced(module, "skip_first_batches", self._note_skip))
        if hasattr(trainer, "get_resumed_dataloader"):
            enter(replaced(trainer, "get_resumed_dataloader", self._note_skip))
        return folder

    def _note_skip(self, loader: Any, num_batches: int = 0) -> Any:
        self._skipped = num_batches
        return loader

    def _begin_training(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        trainer, session = self._trainer, self._session
        objects = {
            "model": trainer.model,
            "optimizer": trainer.optimizer,
            "scheduler": trainer.lr_scheduler,
            "scaler": trainer.accelerator.scaler or {},
            "callbacks": _Callbacks(trainer),
        }
        with session.guard():
            session.keep(objects, trainer.model_wrapped)
        if self._resuming:
            session.load(self._resuming)
        return original(*arguments, **keywords)

    def _begin_epoch(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        control = original(*arguments, **keywords)
        self._data = DataPosition([self._trainer.callback_handler.train_dataloader])
        if self._resuming:
            self._data.rewind(self._resuming)
        return control

    def _get_batches(
        self, original: Any, batches: Any, count: int, *arguments: Any, **keywords: Any
    ) -> Any:
        data, session, step = self._data, self._session, self._trainer.state.global_step
        assert data
        if snapshot := self._resuming:
            self._resuming = None
            self._until_resumed.close()
            used = snapshot.position["data"]["used"]
            if snapshot.is_exact and used != self._skipped:
                snapshot.doubts.append("the Trainer cannot tell the epoch from the step")
            data.replay(snapshot, batches, used if snapshot.is_exact else self._skipped)
            session.announce(snapshot)
            self._last_step = step
        # It asks in vain at the end of a stream, and in version 4 at the end of a resumed epoch.
        elif step != self._last_step and data.used < data.length:
            session.tick(step, data.used, self._describe_position)
            self._last_step = step
        return original(self._counted(data, batches), count, *arguments, **keywords)

    def _counted(self, data: DataPosition, batches: Any) -> Any:
        def fetch() -> Any:
            data.before_fetch(self._session)
            return next(batches)

        return iter(fetch, object())

    def _describe_position(self) -> dict[str, Any]:
        assert self._data
        state = dict(vars(self._trainer.state))
        history = state.pop("log_history")
        if len(history) != self._history[0]:
            self._history = (len(history), pickle.dumps(history, 4))
        return {"trainer": state, "log": self._history[1], "data": self._data.describe()}
