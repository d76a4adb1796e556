"""Finds a model in a folder or on Hugging Face, and converts it once into the user's cache."""

import errno
import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants, snapshot_download
from rich.console import Console
from rich.progress import Progress

from antiphon.errors import SetupError

Converter = Callable[[Path, Path, Callable[[float], None]], None]
CONVERTED_SHARE = 0.4  # a converted model's size beside its download, at most, for the large ones that matter
console = Console(stderr=True)
# Behind a slow mirror people set this to years, and httpcore2 overflows on anything past 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


@dataclass(frozen=True)
class Recipe:
    """How one model is fetched and converted. A new `format` makes earlier conversions stale."""

    setting: str
    source: str
    files: tuple[str, ...]
    format: str
    convert: Converter

    @property
    def folder(self) -> Path | None:
        path = Path(self.source).expanduser()
        return path if path.is_dir() else None

    def target(self, models_dir: Path) -> Path:
        name = self.source
        if self.folder:  # so that edited weights are converted again
            found = sorted(path for pattern in self.files for path in self.folder.glob(pattern))
            state = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in found]
            name = f"{self.folder.resolve().name}-{hashlib.sha256(repr(state).encode()).hexdigest()[:12]}"
        return models_dir / re.sub(r"[^\w.-]+", "--", f"{name}.{self.format}")


def prepare(recipes: Sequence[Recipe], models_dir: Path) -> None:
    """Afterwards every recipe's target exists. The network is used only for one that did not."""
    missing = [recipe for recipe in recipes if not recipe.target(models_dir).exists()]
    if not missing:
        return
    try:
        models_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(models_dir / ".lock"):
            _check_disk(missing, models_dir)
            for recipe in missing:
                if not recipe.target(models_dir).exists():
                    _convert(recipe, recipe.folder or Path(_download(recipe)), recipe.target(models_dir))
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error
        raise SetupError(f"Cannot prepare the models in {models_dir}: {cause}") from error


def _download(recipe: Recipe, dry_run: bool = False) -> Any:
    try:
        return snapshot_download(recipe.source, allow_patterns=list(recipe.files), dry_run=dry_run)
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise SetupError(
            f"{recipe.setting}: '{recipe.source}' is not a folder, and downloading it from Hugging Face failed: "
            f"{str(error).splitlines()[0]}\nCheck the name and the network, then start again: finished files are kept."
        ) from error


def _check_disk(recipes: Sequence[Recipe], models_dir: Path) -> None:
    download = source = 0
    for recipe in recipes:
        if recipe.folder:
            source += sum(path.stat().st_size for pattern in recipe.files for path in recipe.folder.glob(pattern))
            continue
        listing = _download(recipe, dry_run=True)
        download += sum(file.file_size for file in listing if file.will_download)
        source += sum(file.file_size for file in listing)
    converted = source * CONVERTED_SHARE
    console.print(
        f"Preparing models, once: {download / 1e9:.1f} GB to download into {constants.HF_HUB_CACHE} "
        f"and about {converted / 1e9:.1f} GB to write into {models_dir}.",
        markup=False,
    )
    downloads_dir = Path(constants.HF_HUB_CACHE)
    downloads_dir.mkdir(parents=True, exist_ok=True)
    one_disk = downloads_dir.stat().st_dev == models_dir.stat().st_dev
    needs = {models_dir: download + converted} if one_disk else {downloads_dir: download, models_dir: converted}
    for folder, need in needs.items():
        if (free := shutil.disk_usage(folder).free) < need:
            raise SetupError(f"The models need {need / 1e9:.1f} GB in {folder}, and {free / 1e9:.1f} GB is free.")


def _convert(recipe: Recipe, source: Path, target: Path) -> None:
    # The rename comes last, so an interrupted conversion is never taken for a finished one.
    partial = target.with_name(f"{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    with Progress(console=console) as progress:
        bar = progress.add_task(f"Converting {recipe.setting}", total=1)
        try:
            recipe.convert(source, partial, lambda share: progress.advance(bar, share))
        except SetupError:
            raise
        except Exception as error:
            # Native writers report a full disk in their own words.
            if getattr(error, "errno", None) == errno.ENOSPC or shutil.disk_usage(partial).free < 1e6:
                raise OSError(errno.ENOSPC, "full") from error
            raise SetupError(f"{recipe.setting}: cannot convert '{recipe.source}': {error!r}") from error
        progress.update(bar, completed=1)
    partial.rename(target)
