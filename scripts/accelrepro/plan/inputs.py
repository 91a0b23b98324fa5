"""The models and data that a study names, resolved offline into the plan's inputs."""

import glob
import re
from pathlib import Path
from typing import Any

from accelrepro import layout
from accelrepro.data.sources import Download, Found, choose_model_files, names_in
from accelrepro.data.tables import is_data_file
from accelrepro.errors import UserError, suggest
from accelrepro.files import digest, read_json, sha256_of, write_json
from accelrepro.plan.config import Config
from accelrepro.plan.schema import Input
from accelrepro.plan.study import DataSource, ModelSource

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class Checksums:
    """Local files' checksums, remembered under results/.

    A large file is then read only when it changes, and finished runs keep their names on a
    machine that has the results but not the model.
    """

    def __init__(self) -> None:
        self._stored = read_json(layout.CHECKSUMS) if layout.CHECKSUMS.exists() else {}
        self._sources: dict[str, Any] = dict(self._stored.get("sources", {}))

    def of(self, source: str, files: list[Path]) -> dict[str, str]:
        """Return each file's checksum, by its path."""
        known, current = self._sources.get(source, {}), {}
        for file in files:
            status = file.stat()
            # No copy or edit can keep the ctime, as it can the mtime.
            stamp = [status.st_size, status.st_ctime_ns, status.st_ino]
            entry = known.get(str(file))
            if not entry or entry["stamp"] != stamp:
                entry = {"stamp": stamp, "sha256": sha256_of(file)}
            current[str(file)] = entry
        self._sources[source] = current
        return self.remembered(source)

    def remembered(self, source: str) -> dict[str, str]:
        return {path: entry["sha256"] for path, entry in self._sources.get(source, {}).items()}

    def save(self) -> None:
        if self._sources != self._stored.get("sources", {}):
            write_json(layout.CHECKSUMS, {"format_version": 1, "sources": self._sources})


class InputResolver:
    """Resolves the sources of the study file in `folder`. Errors leave the place to the caller."""

    def __init__(self, study: str, folder: Path, config: Config, checksums: Checksums) -> None:
        self._study, self._folder = study, folder
        self._config, self._checksums = config, checksums

    def model(self, source: ModelSource, tokenizer_only: bool = False) -> Input:
        assert source.name
        weights = not (source.random_weights or tokenizer_only)
        options = source.model_dump(include={"random_weights", "config"}, exclude_defaults=True)
        options = {} if tokenizer_only else options
        memo = f"{self._study}: model {source.name}" + ("" if weights else ", no weights")
        folder = self._location(source.name) or self._folder / Path(source.name).expanduser()
        if folder.is_dir():
            try:
                files = [folder / name for name in choose_model_files(names_in(folder), weights)]
            except UserError as error:
                raise UserError(f"{folder} {error}") from None
            return self._local(source.name, options, self._checksums.of(memo, files))
        if source.name in self._config.locations or not _HUB_NAME.fullmatch(source.name):
            return self._local(source.name, options, self._absent(memo, folder))
        if (checksums := self._checksums.remembered(memo)) and not self._was_a_location(checksums):
            return self._local(source.name, options, checksums)
        pins = {"hub": source.name, "revision": source.revision}
        return self._remote(source.name, options, pins, kind="model", weights=weights)

    def data(self, source: DataSource, may_take_first_lines: bool) -> Input:
        options = source.selection()
        name = source.path or source.url or f"{source.hub}/{source.file}"
        if source.path:
            path = self._folder / Path(source.path).expanduser()
        elif source.hub and source.file and (location := self._location(source.hub)):
            path = location / source.file
        else:
            pins = source.model_dump(include={"hub", "file", "revision", "url", "sha256"})
            takes_lines = may_take_first_lines and name.endswith(".txt")
            lines = source.limit if takes_lines and not (source.where or source.sha256) else None
            return self._remote(name, options, pins, kind="data", first_lines=lines)

        memo = f"{self._study}: data {name}"
        files = self._data_files(path, source.path or glob.escape(str(path.absolute())))
        checksums = self._checksums.of(memo, files) if files else self._absent(memo, path)
        resolved = self._local(name, options, checksums)
        assert resolved.local
        resolved.local.verify(source.sha256, name)
        resolved.is_sample = path.resolve().is_relative_to(layout.SAMPLE_DATA) or bool(
            set(checksums.values()) & self._sample_checksums()
        )
        return resolved

    def _data_files(self, path: Path, pattern: str) -> list[Path]:
        if path.is_file():
            return [path]
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.is_file() and is_data_file(file))
            if not files:
                raise UserError(f"{path} holds no data files. Name a file, or a glob such as */*.")
            return files
        # Path.glob takes no absolute pattern.
        matches = glob.glob(str(Path(pattern).expanduser()), root_dir=self._folder)  # noqa: PTH207
        return sorted(filter(is_data_file, (self._folder / match for match in matches)))

    def _location(self, hub_name: str) -> Path | None:
        location = self._config.locations.get(hub_name)
        return Path(location).expanduser() if location else None

    def _absent(self, memo: str, path: Path) -> dict[str, str]:
        if checksums := self._checksums.remembered(memo):
            return checksums
        neighbours = names_in(path.parent) if path.parent.is_dir() else []
        hint = suggest(path.name, neighbours[:200])
        hint = hint if hint.startswith("Did") else "Paths are relative to the study file."
        raise UserError(f"{path} does not exist. {hint}")

    @staticmethod
    def _was_a_location(checksums: dict[str, str]) -> bool:
        # The folder is there but no longer named, so the Hub's copy is meant again.
        return any(Path(file).exists() for file in checksums)

    @staticmethod
    def _sample_checksums() -> set[str]:
        # `accelrepro init` copies the samples, and a copy is no more real than the original.
        return {sha256_of(file) for file in layout.SAMPLE_DATA.iterdir()}

    @staticmethod
    def _local(name: str, options: dict[str, Any], checksums: dict[str, str]) -> Input:
        found = Found.of({Path(path): checksum for path, checksum in checksums.items()})
        # A file's name matters too: it may be the subject of its questions.
        identity = {"sha256": found.sha256, "files": [file.name for file in found.files]}
        return Input(name=name, identity=identity | options, options=options, local=found)

    def _remote(
        self, name: str, options: dict[str, Any], pins: dict[str, Any], **how: Any
    ) -> Input:
        pins = {key: value for key, value in pins.items() if value is not None}
        key = f"{layout.slug(Path(name).name)}-{digest([pins, how])[:10]}"
        download = Download(
            name=name,
            folder=self._config.cache / "downloads" / key,
            hub_cache=self._config.hub_cache,
            **pins,
            **how,
        )
        return Input(name=name, identity=pins | options, options=options, download=download)
