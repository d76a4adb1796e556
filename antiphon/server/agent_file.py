"""Loads a user's agent.py, and points at the line when it has a mistake."""

import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path

from antiphon.delegation.agent import Agent
from antiphon.errors import SetupError


def load_agent(path: Path, name: str = "default") -> Agent:
    if not path.is_file():
        raise SetupError(f"{path}: no such file. Expected a Python file that defines an Agent.")
    sys.path.insert(0, str(path.resolve().parent))  # as for any script, its neighbours can be imported
    loader = SourceFileLoader(f"antiphon_agent_{name}", str(path.resolve()))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == module.__file__
        ]
        line = lines[-1] if lines else getattr(error, "lineno", "?")
        raise SetupError(f"{path}, line {line}: {type(error).__name__}: {error}") from error
    agents = {name: value for name, value in vars(module).items() if isinstance(value, Agent)}
    if "agent" not in agents and len(agents) != 1:
        raise SetupError(f"{path}: agent: expected a line such as 'agent = Agent(instructions=\"...\")'")
    return agents.get("agent") or agents.popitem()[1]
