"""What `plan` and `scan` find."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

import msgspec

from kube_discovery_proxy.apis.names import Kind
from kube_discovery_proxy.coverage import Gap
from kube_discovery_proxy.findings.remedies import Remedy


class Step(IntEnum):
    """The steps of an upgrade, in the order that is safe."""

    INSTALL_BOTH = 1
    MOVE_WRITERS = 2
    MOVE_RULES = 3
    MIGRATE = 4
    INSTALL = 5


class Problem(StrEnum):
    """What is wrong. It is the `status` of a finding."""

    REMOVED = "removed"
    DEPRECATED = "deprecated"
    HIDDEN = "hidden"
    TWIN = "twin"
    # The schema refuses the object.
    INVALID = "invalid"
    # A field or an object would be deleted.
    PRUNED = "pruned"


class Place(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a finding is. It has only the fields that are known."""

    file: str = ""
    line: int = 0
    object: str = ""
    application: str = ""
    project: str = ""
    repository: str = ""
    release: str = ""
    last_writer: str = ""
    # What is so of this place alone.
    detail: str = ""
    cluster: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing to do about one API. docs/json.md describes each field."""

    # Where only calls are known, and no manifest, it has the resource in place of the kind.
    api: Kind
    status: Problem
    removed_by: str = ""
    removed_in: str = ""
    replacement: Kind | None = None
    blocks: bool
    step: Step
    # The check that has found it.
    source: str = ""
    action: str
    message: str
    advice: str = ""
    remedies: tuple[Remedy, ...] = ()
    places: tuple[Place, ...] = ()


@dataclass(frozen=True)
class Note:
    """Something worth knowing that cannot change the outcome."""

    text: str
    # Whether `--fail-on deprecated` fails on it.
    is_deprecation: bool = False
    # If it has any, it is a part of the last step, which is to install the release.
    remedies: tuple[Remedy, ...] = ()
    # Whether those begin the install, and so would do harm while something blocks it.
    installs: bool = False


# What a check yields.
Evidence = Finding | Gap | Note
