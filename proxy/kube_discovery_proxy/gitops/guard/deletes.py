"""A delete that the guard judges, and the three answers that a rule can give."""

from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import NamedTuple

import msgspec

from kube_discovery_proxy.apis.crds import CRDS
from kube_discovery_proxy.apis.names import Api
from kube_discovery_proxy.kube.metadata import object_name


class Deleter(Enum):
    """The programs whose deletes are judged. kubectl is none of them."""

    ARGO_CD = "argocd"
    # Flux's helm-controller is Helm too.
    HELM = "helm"
    FLUX = "kustomize-controller"

    @classmethod
    def of(cls, user_agent: str) -> "Deleter | None":
        name = user_agent.lower()
        return next((deleter for deleter in cls if name.startswith(deleter.value)), None)


class Target(NamedTuple):
    """The object that is to be deleted, in the version that the request names."""

    api: Api
    namespace: str
    name: str

    @property
    def is_crd(self) -> bool:
        return self.api.group == CRDS.group and self.api.resource == CRDS.resource

    @property
    def title(self) -> str:
        return object_name(self.namespace, self.name)


class GuardRule(StrEnum):
    PRUNE = "prune"
    CRD = "crd"
    CANNOT_TELL = "cannot_tell"


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Refuse:
    # Who is at fault: an Application, a Helm release or a Kustomization. It may be unknown.
    application: str
    message: str
    next_step: str


@dataclass(frozen=True)
class CannotTell:
    # What is not known. It continues the words "cannot tell".
    question: str


Decision = Allow | Refuse | CannotTell


class RefusedDelete(msgspec.Struct, frozen=True):
    """A delete that the guard has not let pass, as the log and the report show it."""

    rule: GuardRule
    api: str
    object: str
    application: str
    message: str
    next_step: str
