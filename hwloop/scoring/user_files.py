"""Running a user's Python file, with the modules beside it kept apart from those beside any other."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any


class UserFile:
    """Two versions of a receiver may each have a `helper.py`, and each must get its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._beside: dict[str, ModuleType] = {}

    def run(self) -> dict[str, Any]:
        """The file's names."""
        name = f"_receiver_{hashlib.sha256(bytes(self.path)).hexdigest()[:12]}"
        spec = importlib.util.spec_from_file_location(name, self.path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        importlib.invalidate_caches()
        with self.importing():
            # Cached bytecode would miss an edit that is made within the same second.
            exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        return vars(module)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Within it, imports find the modules beside the file, as a script's do."""
        folder, before = str(self.path.parent), set(sys.modules)
        sys.path.insert(0, folder)
        sys.modules.update({name: module for name, module in self._beside.items() if name not in before})
        try:
            yield
        finally:
            added = sys.modules.keys() - before
            own = {name for name in added if "." not in name and self._lies_beside(sys.modules[name])}
            self._beside |= {name: sys.modules.pop(name) for name in added if name.partition(".")[0] in own}
            sys.path.remove(folder)

    def _lies_beside(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
        return any(Path(place).parent == self.path.parent for place in places)
