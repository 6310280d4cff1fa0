"""The names of a capture's files."""

from dataclasses import dataclass
from pathlib import Path

from hwloop.inputs import file_path


@dataclass(frozen=True)
class CapturePaths:
    """A capture's name, and the files beside it while it is being written."""

    target: Path

    @classmethod
    def of(cls, path: str | Path) -> "CapturePaths":
        return cls(Path(str(file_path(path)).removesuffix(".partial")))

    @classmethod
    def following_links(cls, path: str | Path) -> "CapturePaths":
        """A link to a capture's final name stands for the unfinished capture too."""
        paths = cls.of(path)
        if paths.target.is_symlink() and not paths.partial.exists():
            linked = cls(paths.target.resolve())
            return linked if linked.partial.exists() else paths
        return paths

    @property
    def partial(self) -> Path:
        return Path(f"{self.target}.partial")

    @property
    def journal(self) -> Path:
        return Path(f"{self.target}.journal")

    @property
    def lock(self) -> Path:
        return Path(f"{self.target}.lock")


def journal_names(path: Path) -> list[Path]:
    """Where the journal of the file `path` should be: beside that name, or beside the file that it links to."""
    names = [path, path.resolve()] if path.is_symlink() else [path]
    return [CapturePaths.of(name).journal for name in names]
