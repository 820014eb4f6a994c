"""What the two migrations share: their result and their backups."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from kube_discovery_proxy.coverage import Coverage, Outcome
from kube_discovery_proxy.errors import UserError
from kube_discovery_proxy.findings.remedies import Remedy
from kube_discovery_proxy.inventory.cluster import Inventory
from kube_discovery_proxy.system.files import write_atomically

# After so many objects have failed, the rest would too.
MAX_PROBLEMS = 50


class ItemState(StrEnum):
    REFUSED = "refused"
    WOULD_MIGRATE = "would_migrate"
    MIGRATED = "migrated"
    UP_TO_DATE = "up_to_date"


class Item(msgspec.Struct):
    """One CRD, or one release."""

    name: str
    state: ItemState = ItemState.UP_TO_DATE
    # Whether it stands against the target, as `plan` sees it.
    blocks: bool = False
    # The objects or the revisions that are rewritten.
    rewritten: int = 0
    summary: str = ""
    # Why it is refused, each with what to do.
    problems: list[str] = []
    warnings: list[str] = []
    backup: str = ""
    restore: str = ""
    # The objects that are annotated, so that Helm keeps them, and the command that undoes that.
    kept: list[str] = []
    unkeep: list[str] = []

    def refuse(self, problem: str) -> None:
        self.state = ItemState.REFUSED
        if problem not in self.problems:
            self.problems.append(problem)

    @property
    def has_enough_problems(self) -> bool:
        return len(self.problems) >= MAX_PROBLEMS


@dataclass(frozen=True)
class Job:
    """One run of `migrate`."""

    inventory: Inventory
    # Without it, each write is only tried as a dry run.
    write: bool
    backups: Path
    # It spells a command for a message.
    spell: Callable[[Remedy], str]
    # It tells the user something at once.
    say: Callable[[str], object]

    @property
    def done(self) -> ItemState:
        return ItemState.MIGRATED if self.write else ItemState.WOULD_MIGRATE

    def in_turn(self, remedies: Iterable[Remedy]) -> str:
        """Spell some commands for a sentence."""
        return " and then ".join(f"`{self.spell(remedy)}`" for remedy in dict.fromkeys(remedies))

    def back_up_object(self, crd: str, name: str, item: dict[str, Any]) -> Path:
        """Save an object of a CRD, or in a trial see that it could be saved. Give the folder."""
        folder = self.backups / "crds" / part(crd)
        check_folder(folder)
        if self.write:
            save(folder, name, item)
        return folder


class Migration(msgspec.Struct):
    outcome: Outcome
    written: bool
    items: list[Item]
    coverage: Coverage
    # The apiserver's URL, and the context that led to it.
    cluster: str = ""

    @property
    def deprecated(self) -> bool:
        return any(
            item.state in (ItemState.REFUSED, ItemState.WOULD_MIGRATE) for item in self.items
        )


def check_folder(folder: Path) -> None:
    """Raise in a trial what `save` would raise."""
    nearest = next(parent for parent in (folder, *folder.parents) if os.path.lexists(parent))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"cannot save a backup in {folder}: it is not writable; check --backup-dir")


def save(folder: Path, name: str, item: dict[str, Any], resource_version: str = "") -> None:
    """Save an object for `kubectl replace`, which then replaces only this version, or else any."""
    metadata = {
        k: v for k, v in item["metadata"].items() if k not in ("resourceVersion", "managedFields")
    }
    metadata |= {"resourceVersion": resource_version} if resource_version else {}
    try:
        for parent in (*reversed(folder.parents), folder):
            parent.mkdir(0o700, exist_ok=True)
        write_atomically(
            folder / f"{part(name)}.json", msgspec.json.encode(item | {"metadata": metadata})
        )
    except OSError as error:
        raise UserError(
            f"cannot save a backup in {folder}: {error.strerror}; check --backup-dir"
        ) from None


def part(name: str) -> str:
    """Make a name from the cluster into one part of a path. A long one keeps its end."""
    quoted = quote(name, safe="").lstrip(".")
    return (
        quoted
        if len(quoted) <= 200
        else f"{hashlib.sha256(name.encode()).hexdigest()[:16]}{quoted[-180:]}"
    )
