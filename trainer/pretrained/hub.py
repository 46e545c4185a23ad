"""A model on the Hugging Face hub. A file that is in the cache is never asked for again."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from trainer.observer import Observer
from trainer.pretrained.repository import CONFIG_FILE, FROM_SCRATCH, PretrainedError, Repository

_ANNOUNCED_BYTES = 10**6


class HubRepository(Repository):
    """Every file comes from the commit that config.json came from."""

    def __init__(self, name: str, revision: str | None, observer: Observer) -> None:
        super().__init__(name)
        self.revision = revision
        self._observer = observer
        self._snapshot: Path | None = None
        self._snapshot = self.file(CONFIG_FILE).parent
        # The cache keeps a commit's files in a folder of its name.
        self.revision = self._snapshot.name

    def find(self, *names: str) -> Path | None:
        with self._explained(names[0]):
            names = self._listed(names)
            cached = [hub.try_to_load_from_cache(self.name, name, revision=self.revision) for name in names]
            if path := next((each for each in cached if isinstance(each, str)), None):
                return Path(path)
            # The cache also remembers which files a commit lacks.
            for name in (name for name, known in zip(names, cached, strict=True) if known is None):
                with self._unless_absent(name):
                    return self._download(name)
        return None

    def has(self, name: str) -> bool:
        with self._explained(name), self._unless_absent(name):
            self._size(name)
            return True
        return False

    def sha256(self, path: Path) -> str | None:
        # The cache links a large file to a blob of this name, and never checks it. The blob may link on,
        # to a name that is another kind of hash.
        name = path.readlink().name if path.is_symlink() else ""
        return name if re.fullmatch("[0-9a-f]{64}", name) else None

    def damaged(self, path: Path, reason: str) -> PretrainedError:
        return PretrainedError(
            f"The download of {path.name} from {self.name} is damaged: {reason}."
            f" Delete {path.resolve()}, and it will be fetched again. {FROM_SCRATCH}"
        )

    def _listed(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """`hf download` leaves a list of a commit's files in the cache, and no mark for those it lacks."""
        try:
            paths = {each.path for each in hub.get_cached_repo_tree(self.name, revision=self.revision)}
        except errors.CachedRepoTreeNotFoundError:
            return names
        return tuple(name for name in names if name in paths)

    @contextlib.contextmanager
    def _unless_absent(self, name: str) -> Iterator[None]:
        try:
            yield
        except errors.RemoteEntryNotFoundError:
            pass
        except errors.HfHubHTTPError as error:
            if error.response.status_code != 404 or self._snapshot is None:
                raise
            # A mirror does not say what it could not find, so the client leaves no mark in the cache, and a
            # later run would need the network to learn the same.
            mark = self._snapshot.parents[1] / ".no_exist" / self._snapshot.name / name
            with contextlib.suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _size(self, name: str) -> int:
        with _without_telemetry():
            return hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name, revision=self.revision)).size or 0

    def _download(self, name: str) -> Path:
        # With no network this fails at once, where the download would try again for half a minute.
        with contextlib.suppress(errors.RemoteEntryNotFoundError):
            if (size := self._size(name)) >= _ANNOUNCED_BYTES:
                self._observer.status(f"Downloading {name} of {self.name} ({size / 1e6:,.0f} MB).")
        report = functools.partial(self._observer.progress, f"Downloading {name}")

        class Progress(hub.utils.tqdm):  # type: ignore[name-defined,misc]
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"disable": False, "file": io.StringIO()})

            def display(self, *arguments: Any, **options: Any) -> None:
                report(int(self.n), int(self.total or 0))

        with _without_telemetry():
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision, tqdm_class=Progress))

    @contextlib.contextmanager
    def _explained(self, file: str) -> Iterator[None]:
        try:
            yield
        # The HTTP library's errors have no common base with the hub's, and that library has changed twice.
        except Exception as error:
            raise PretrainedError(f"{self._reason(error, file)} {FROM_SCRATCH}") from error

    def _reason(self, error: Exception, file: str) -> str:
        name, log_in = self.name, "log in with `hf auth login`"
        absent = f"{file} of {name} is not in the cache" if self._snapshot else f"{name} is not in the cache"
        match error:
            case errors.HFValidationError():
                return f"'{name}' is neither a folder nor a name on the hub, such as facebook/dinov2-small."
            case errors.GatedRepoError():
                return f"{name} is gated. Accept its terms at {hub.constants.ENDPOINT}/{name}, and {log_in}."
            case errors.RevisionNotFoundError():
                return f"{name} has no revision '{self.revision}'."
            case errors.HfHubHTTPError() if error.response.status_code in (401, 403, 404):
                return (
                    f"There is no folder '{name}', and the hub has no model of that name that you may read."
                    f" Check the spelling or, if it is private, {log_in}."
                )
            case errors.HfHubHTTPError():
                return (
                    f"The hub did not give {name}: it answered {error.response.status_code}. Try again later."
                )
            case errors.OfflineModeIsEnabled():
                return f"{absent}, and HF_HUB_OFFLINE forbids the network."
            case OSError() if error.filename or error.errno:
                return f"{name} cannot be saved in {hub.constants.HF_HUB_CACHE}: {error.strerror}."
            case OSError() if not isinstance(error, errors.LocalEntryNotFoundError):
                return f"The download of {name} is damaged or incomplete. Try again."
        cause = str(error).rstrip(".") or type(error).__name__
        return (
            f"{absent}, and {hub.constants.ENDPOINT} cannot be reached ({cause})."
            " Check the network, or name a folder that has it."
        )


@contextlib.contextmanager
def _without_telemetry() -> Iterator[None]:
    """Otherwise each request names the frameworks and tools that are installed."""
    before, hub.constants.HF_HUB_DISABLE_TELEMETRY = hub.constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        hub.constants.HF_HUB_DISABLE_TELEMETRY = before
