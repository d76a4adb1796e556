"""Loads a user's agent.py, and points at the line when it has a mistake."""

import importlib.util
import sys
import traceback
from collections.abc import Collection
from importlib.machinery import SourceFileLoader
from pathlib import Path

from antiphon.delegation.agent import Agent
from antiphon.errors import SetupError


def load_agent(path: Path, name: str = "default") -> Agent:
    if not path.is_file():
        raise SetupError(f"{path}: no such file. Expected a Python file that defines an Agent.")
    folder = str(path.resolve().parent)
    sys.path[:] = [
        folder,
        *(one for one in sys.path if one != folder),
    ]  # so that it can import its neighbours
    loader = SourceFileLoader(f"antiphon_agent_{name}", str(path.resolve()))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == module.__file__
        ]
        line = lines[-1] if lines else getattr(error, "lineno", "?")
        raise SetupError(f"{path}, line {line}: {type(error).__name__}: {error}") from error
    agents = {name: value for name, value in vars(module).items() if isinstance(value, Agent)}
    if "agent" not in agents and len(agents) != 1:
        raise SetupError(f"{path}: agent: expected a line such as 'agent = Agent(instructions=\"...\")'")
    return agents.get("agent") or agents.popitem()[1]


def forget_modules(folders: Collection[Path]) -> None:
    """So that an agent's neighbours are read again. Libraries installed beneath its folder are not neighbours."""
    importlib.invalidate_caches()
    loaded, neighbours = dict(sys.modules), set()
    for name, module in loaded.items():
        file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        homes = [folder / part for folder in folders for part in (top, f"{top}.py")]
        if file and top != "antiphon" and any(map(Path(file).is_relative_to, homes)):
            neighbours.add(top)
    for name in loaded:  # by its top name, as a folder with no __init__.py has no file
        if name.partition(".")[0] in neighbours:
            del sys.modules[name]
