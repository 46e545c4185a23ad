"""The training loop of an ensemble. Each lane has a thread. The caller's also reports, saves and stops."""

import dataclasses
import itertools
import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from trainer.backends import Backend
from trainer.errors import TrainingError
from trainer.files import write_whole
from trainer.formatting import number
from trainer.model import Model
from trainer.model.inference import Inference
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.tasks.scores import Scores
from trainer.training.checkpoint import Checkpoint, resumable
from trainer.training.ensemble.blending import Blend
from trainer.training.ensemble.members import Lane, Member, divide, joined, members_of
from trainer.training.folder import RunFolder
from trainer.training.history import Record
from trainer.training.learner import DIVERGENCE_ADVICE, DivergedError
from trainer.training.memory import most_bytes
from trainer.training.plan import Plan
from trainer.training.signals import DeferredSignals
from trainer.training.validation import ValidationGraph

_POLL_SECONDS = 0.05


class EnsembleLoop:
    """No member depends on another, so neither the lanes nor their timing change any result.

    After `run`, `model` is the blend, and scoring `dataset.validation` with it gives out-of-fold scores.
    """

    model: Model

    def __init__(
        self,
        plan: Plan,
        start: Checkpoint,
        backend: Backend,
        folder: RunFolder,
        observer: Observer,
        ranks: Ranks,
    ):
        self.plan, self.dataset = plan, plan.dataset
        self.backend, self.folder, self.observer, self.ranks = backend, folder, observer, ranks
        self.members = members_of(plan)
        divide(start, self.members)
        inferences = {
            name: Inference(own.definition, own.network, backend) for name, own in plan.recipes.items()
        }
        summed: dict[int, ValidationGraph | None] = {}
        steps = {id(member.step): member.step for member in self.members}.values()
        siblings = backend.siblings(len(self.members), sum(map(most_bytes, steps)))
        self._lanes = [Lane(each, inferences, summed, ranks, folder.checkpoint) for each in siblings]
        self._waiting = deque(self.members)
        if len(self._lanes) > 1:
            # A lane idles while another ends the last member, and trees can take longest.
            self._waiting = deque(sorted(self.members, key=lambda each: not each.plan.definition.has_trees))
        self._events: queue.SimpleQueue[Record | Member] = queue.SimpleQueue()
        """Each epoch's record, and each member as it ends, for the caller's thread."""
        self._ended: set[Member] = set()
        self._divergences: dict[str, str] = {}
        self._halt = threading.Event()
        self._signals = DeferredSignals(ranks, observer)
        self._saved_at = self._shown_at = time.monotonic()

    @property
    def records(self) -> list[Record]:
        return [record for member in self._sound_members() for record in member.history.records]

    @property
    def best_epoch(self) -> int:
        return self.model.definition.epoch

    @property
    def best_epochs(self) -> dict[str, int]:
        """Of each recipe in the blend, on its last fold."""
        names = {recipe.name for recipe in self.model.definition.recipes}
        return {each.recipe: each.history.best_epoch for each in self.members if each.recipe in names}

    def run(self, on_epoch: Callable[[Record], object] | None = None) -> None:
        works = [self._work(lane) for lane in self._lanes]
        if len(works) > 1:
            works[-1] = itertools.chain(self._compile_ahead(self._lanes[-1], list(self._waiting)), works[-1])
        with self._signals, ThreadPoolExecutor(len(works), "member") as pool:
            with resumable(self.folder.checkpoint, self._save):
                while not self._train(works, pool, on_epoch):
                    self._save()
            if not (members := self._sound_members()):
                raise TrainingError("\n".join([*self._divergences.values(), DIVERGENCE_ADVICE]))
            self._save()
            self._signals.check()
        for sentence in self._divergences.values():
            self.observer.warn(f"{sentence} It is left out of the model. {DIVERGENCE_ADVICE}")
        self._blend = Blend(self.plan, members, self.ranks)
        self.dataset = dataclasses.replace(self.dataset, validation=self._blend.validation)
        self.model = self._blend.model(self.backend)
        self.ranks.broadcast_result(lambda: self.model.save(self.folder.model))

    def details(self) -> Scores:
        """What the validation scores have besides the blend's own."""
        return self._blend.details(self.model)

    def _sound_members(self) -> list[Member]:
        return [member for member in self.members if member.recipe not in self._divergences]

    def _compile_ahead(self, lane: Lane, members: Sequence[Member]) -> Iterator[None]:
        """The later steps, while another lane compiles the first and trains, so that none waits for long."""
        for member in members:
            if member.step is not members[0].step and member.recipe not in self._divergences:
                lane.compile(member)
                yield

    def _work(self, lane: Lane) -> Iterator[None]:
        """Yields wherever the lane's member can be saved."""
        while True:
            try:
                member = self._waiting.popleft()
            except IndexError:
                return
            if member.recipe in self._divergences:
                continue
            try:
                for record in lane.train(member):
                    if record:
                        self._events.put(record)
                    yield
            except DivergedError as error:
                epoch = min(len(member.history) + 1, member.plan.config.training.epochs)
                subject = f"The member '{member.recipe}'" if self.plan.config.members else "Training"
                fold = f" of fold {member.fold + 1}" * bool(self.dataset.folds)
                sentence = f"{subject} diverged in epoch {epoch}{fold}: {error} became NaN or infinite."
                self._divergences.setdefault(member.recipe, sentence)
            self._events.put(member)

    def _train(
        self,
        works: Sequence[Iterator[None]],
        pool: ThreadPoolExecutor,
        on_epoch: Callable[[Record], object] | None,
    ) -> bool:
        """False if it returns only for a checkpoint. However it ends, every lane is then at rest."""

        def follow(work: Iterator[None]) -> None:
            for _ in work:
                if self._halt.is_set():
                    return

        self._halt.clear()
        others = [pool.submit(follow, work) for work in works[1:]]
        try:
            for _ in works[0]:
                if self._pause(on_epoch):
                    return False
            while (waited := wait(others, _POLL_SECONDS, FIRST_EXCEPTION)).not_done:
                if self._pause(on_epoch) or any(each.exception() for each in waited.done):
                    return False
        finally:
            self._halt.set()
            wait(others)
            for each in others:
                each.result()
        self._pause(on_epoch)
        return True

    def _pause(self, on_epoch: Callable[[Record], object] | None) -> bool:
        """Whether a checkpoint is due."""
        while not self._events.empty():
            if isinstance(event := self._events.get(), Member):
                self._announce_end(event)
            elif on_epoch:
                on_epoch(dict(event))
        if (now := time.monotonic()) - self._shown_at >= _POLL_SECONDS:
            self._shown_at = now
            self.observer.progress("training", *self._epochs())
        self.dataset.check_unchanged()
        self._signals.check()
        return bool(self.ranks.highest(now - self._saved_at >= self.plan.config.training.checkpoint_seconds))

    def _epochs(self) -> tuple[int, int]:
        """How many are done or not needed, and the most that there can be."""
        most = {member: member.plan.config.training.epochs for member in self._sound_members()}
        return sum(most[each] if each in self._ended else len(each.history) for each in most), sum(
            most.values()
        )

    def _announce_end(self, member: Member) -> None:
        """One line for each recipe, or for each fold where there is only one recipe."""
        self._ended.add(member)
        own, subject = [each for each in self.members if each.recipe == member.recipe], member.recipe
        if not self.plan.config.members:
            own, subject = [member], f"fold {member.fold + 1}/{len(own)}"
        if member.recipe in self._divergences or not self._ended.issuperset(own):
            return
        bests = [each.history.records[each.history.best_epoch - 1] for each in own]
        key = "validation_loss" if len(member.validation) else "train_loss"
        loss = statistics.fmean(best[key] or 0 for best in bests)
        epochs = ", ".join(str(best["epoch"]) for best in bests)
        seconds = sum(record["seconds"] or 0 for each in own for record in each.history.records)
        self.observer.status(f"{subject}  {key} {number(loss)}  best epoch {epochs}  {seconds:.2f} s")

    def _save(self) -> None:
        self.dataset.check_unchanged()
        for lane in self._lanes:
            lane.save()

        def write() -> None:
            joined(self.plan, self.members).write(self.folder.checkpoint, self.plan.definition)
            write_whole(self.folder.history, "".join(each.saved.history for each in self._sound_members()))

        self.ranks.broadcast_result(write)
        self._saved_at = time.monotonic()
