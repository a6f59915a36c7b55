"""Registers our classes when transformers' Auto classes are first imported, so that an export never waits for torch."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_AUTO = "transformers.models.auto.configuration_auto"  # Every Auto class and pipeline imports it.
# Registering imports from these packages, so it waits while any module of theirs is only half run.
_WATCHED = ("transformers.", "hf_fewprompt.")


def register_when_needed() -> None:
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        sys.meta_path.insert(0, watcher := _Watcher())
        watcher.register_if_due()


class _Watcher:
    """An import hook. It finds nothing by itself, and once it has registered, it does nothing."""

    def __init__(self) -> None:
        self.is_done, self.importing = False, list[int]()  # A thread's id, for each module that it is running.

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if self.is_done or not name.startswith(_WATCHED):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = spec.loader and _WatchedLoader(spec, self)  # type: ignore[assignment]
                return spec
        return None

    def register_if_due(self) -> None:
        if not self.is_done and _AUTO in sys.modules and threading.get_ident() not in self.importing:
            self.is_done = True
            importlib.import_module(".registration", __package__)


class _WatchedLoader:
    """Stands in for a spec's loader until its module runs."""

    def __init__(self, spec: ModuleSpec, watcher: _Watcher) -> None:
        self.spec, self.loader, self.watcher = spec, spec.loader, watcher

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.watcher.importing.append(threading.get_ident())
        try:
            self.loader.exec_module(module)  # type: ignore[union-attr]
        finally:
            self.watcher.importing.remove(threading.get_ident())
        self.watcher.register_if_due()
