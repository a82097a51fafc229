"""A model's files, in a folder or on the hub, and the cache of what we convert them into."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_voicebench.core.errors import InputError, RunError
from pytest_voicebench.core.files import cache_dir, digest, from_home, safe_name, write_atomically
from pytest_voicebench.wire.hub import fetch, file_sha256, list_files

_CHECKSUMS = "checksums.json"


@dataclass(frozen=True, slots=True)
class ModelFiles:
    """``name`` is a folder or a hub id. ``sha256`` holds the known hashes, by file name."""

    name: str
    revision: str | None = None
    sha256: Mapping[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path | None:
        path = from_home(self.name)
        return path if self.revision is None and path.is_dir() else None

    def names(self) -> list[str]:
        """List the files. The hub is asked once, so that later runs work offline."""
        if self.folder:
            return sorted(path.name for path in self.folder.iterdir() if path.is_file())
        listing = cache_dir("models", f"{self.version()}.json")
        try:
            return list(json.loads(listing.read_bytes()))
        except (OSError, ValueError, TypeError):
            names = list_files(self.name, revision=self.revision)
            write_atomically(listing, json.dumps(names))
            return names

    def path(self, filename: str) -> Path:
        if self.folder is None:
            sha256 = self.sha256.get(filename)
            return fetch(self.name, filename, revision=self.revision, sha256=sha256)
        if not (self.folder / filename).is_file():
            raise InputError(f"The model in {self.name} lacks {filename}.")
        return self.folder / filename

    def json(self, filename: str) -> dict[str, Any]:
        path = self.path(filename)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is not a JSON object. Delete or mend it.") from None

    def version(self) -> str:
        """Return a file name for these files, which changes when a folder's content does."""
        if self.folder is None:
            return safe_name(f"{self.name}@{self.revision or 'main'}")
        stats = {name: (self.folder / name).stat() for name in self.names()}
        stamps = {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}
        return safe_name(f"{self.folder.name}@{digest([self.folder.resolve(), stamps])}")


def converted(source: ModelFiles, form: str, convert: Callable[[ModelFiles, Path], None]) -> Path:
    """Return the folder that ``convert`` fills from ``source``, running it only when needed.

    ``form`` names the conversion and its version. Runs that share the cache take turns, and a
    folder that was left half-written or is damaged later is made again.
    """
    from filelock import FileLock

    folder = cache_dir("models", f"{source.version()}-{form}")
    if _is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):
                _fill(folder, source, convert)
    except OSError as problem:
        raise RunError(
            f"Could not write the model {source.name} to {folder.parent}: {problem}. "
            "Free some space, or set VOICEBENCH_CACHE_DIR.",
            cause="model_failed",
            fatal=True,
        ) from None
    return folder


def _fill(folder: Path, source: ModelFiles, convert: Callable[[ModelFiles, Path], None]) -> None:
    # Only the lock's holder writes here, so a fixed name also clears up after a killed run.
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        convert(source, partial)
        write_atomically(partial / _CHECKSUMS, json.dumps(_checksums(partial)))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    except (LookupError, ValueError, TypeError) as problem:
        raise InputError(
            f"The files of {source.name} are not laid out as its architecture needs "
            f"({type(problem).__name__}: {problem}). Name another model."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _CHECKSUMS).read_bytes()) == _checksums(folder))
    except (OSError, ValueError):
        return False


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: file_sha256(path) for path in folder.iterdir() if path.name != _CHECKSUMS}
