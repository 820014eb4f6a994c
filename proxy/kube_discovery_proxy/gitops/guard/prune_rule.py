"""The rule for an object that a chart may have stopped rendering, because its version is gone."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kube_discovery_proxy.apis.names import api_version
from kube_discovery_proxy.gitops.applications import Renderer
from kube_discovery_proxy.gitops.destination import ClusterNames
from kube_discovery_proxy.gitops.guard.deletes import Allow, CannotTell, Decision, Refuse, Target
from kube_discovery_proxy.gitops.guard.owner import SYNC_THE_REST, ObjectKey, Owner, ways_to_let_go
from kube_discovery_proxy.gitops.settings import Settings
from kube_discovery_proxy.gitops.written import ERASED, Written
from kube_discovery_proxy.text import clip


@dataclass(frozen=True)
class PruneFacts:
    """What is known of one delete of Argo CD's. None stands for what has not been read."""

    target: Target
    cluster: ClusterNames
    written: Written
    # Whether the object's group was down when Argo CD built its cache.
    group_was_down: bool = False
    # Whether the version in which Argo CD wrote the object still serves it.
    is_version_served: bool | None = None
    kind: str | None = None
    # The Applications that have a name by which the object is tracked.
    candidates: Sequence[Owner] | None = None
    # Each Argo CD's settings, by its namespace. One that is missing here may be anything.
    settings: Mapping[str, Settings] = field(default_factory=dict)
    # Whether the Application has had time to mark the object for pruning.
    has_waited: bool = False

    @property
    def key(self) -> ObjectKey:
        target = self.target
        return ObjectKey(target.api.group, self.kind or "", target.namespace, target.name)


AWAITS_MARK = CannotTell("whether Argo CD prunes it, or deletes it to create it again")


def judge(facts: PruneFacts) -> Decision:
    """Decide on a delete. Any one fact that allows it is enough, whatever else is unknown."""
    if _is_beyond_suspicion(facts):
        return Allow()
    if facts.kind is None or facts.candidates is None:
        return CannotTell("which Application it belongs to")
    found = owners(facts)
    if not found:
        # Argo CD prunes only what it tracks, and an annotation shows that it tracks this.
        if facts.written.is_annotated:
            return CannotTell("which Application it belongs to, since none has the name on it")
        return Allow()
    decisions = [_judge_for(owner, facts) for owner in found]
    objections = [decision for decision in decisions if not isinstance(decision, Allow)]
    return objections[0] if objections else Allow()


def owners(facts: PruneFacts) -> list[Owner]:
    """Narrow the candidates down to those that may be deleting the object."""
    own = [owner for owner in facts.candidates or () if _is_of_same_installation(owner, facts)]
    here = [owner for owner in own if facts.cluster.holds(owner.destination) is not False]
    listing = [owner for owner in here if facts.key in owner.listed]
    if listing:
        return listing
    if here and facts.written.is_annotated:
        return here  # A status may lag behind.
    # The cluster may have an address that the proxy does not know it by.
    return [owner for owner in own if facts.key in owner.listed]


def _is_beyond_suspicion(facts: PruneFacts) -> bool:
    written = facts.written
    if written.is_hook or written.deletion_timestamp:
        return True
    if facts.group_was_down:
        return False
    return written.api_version == _requested_version(facts) or facts.is_version_served is True


def _is_of_same_installation(owner: Owner, facts: PruneFacts) -> bool:
    settings = facts.settings.get(owner.settings_namespace)
    if not (settings and settings.installation_id):
        return True
    return settings.installation_id == facts.written.installation_id


def _judge_for(owner: Owner, facts: PruneFacts) -> Decision:
    key = facts.key
    if owner.is_being_deleted or owner.lets_go(key) or not _may_render_chart(owner, facts):
        return Allow()
    if (facts.written.is_forced or owner.forces) and not owner.prunes(key):
        listed = owner.listed.get(key)
        is_rendered = owner.is_compared and listed and listed.version == facts.target.api.version
        return Allow() if facts.has_waited and is_rendered else AWAITS_MARK
    if facts.is_version_served is None and not facts.group_was_down:
        return CannotTell("whether the version in which Argo CD wrote it is still served")
    return _refusal(owner, facts)


def _may_render_chart(owner: Owner, facts: PruneFacts) -> bool:
    if owner.renderer is Renderer.KUSTOMIZE:
        settings = facts.settings.get(owner.settings_namespace)
        return settings is None or settings.kustomize_renders_charts
    return owner.renderer is Renderer.CHART


def _requested_version(facts: PruneFacts) -> str:
    return api_version(facts.target.api.group, facts.target.api.version)


def _refusal(owner: Owner, facts: PruneFacts) -> Refuse:
    target = facts.target
    resource = f"{target.api.resource}.{target.api.group}"
    what = f"{clip(resource)} {clip(target.title)}"
    if facts.group_was_down:
        message = (
            f"{owner.title} would prune {what}. Its group was down when Argo CD built its cache, "
            "and a chart that tests for that group stops rendering it."
        )
        keep = "invalidate this cluster's cache in Argo CD, or restart the controller"
    else:
        written_in = facts.written.api_version
        version = "a version" if written_in == ERASED else clip(written_in)
        message = (
            f"{owner.title} last wrote {what} in {version}, which is no longer served, "
            "and a chart that tests for that version stops rendering it."
        )
        keep = f"have the chart render {clip(_requested_version(facts))}"
    command = ["kubectl", "delete", f"{resource}/{target.name}"]
    if target.namespace:
        command.append(f"--namespace={target.namespace}")
    next_step = (
        f"To keep it, {keep}. To let it go, {ways_to_let_go(facts.key)}, or run "
        f"`{clip(shlex.join(command), 800)}` on that cluster. {SYNC_THE_REST}"
    )
    return Refuse(owner.title, message, next_step)
