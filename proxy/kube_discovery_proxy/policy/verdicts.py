"""The verdict on each resource of each version: shown, hidden or unwatched, and why.

The first of these that applies decides: `keep`, `exclude`, `deny`, in use, twin, mode.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

from kube_discovery_proxy.apis import lifecycle, vendors
from kube_discovery_proxy.apis.names import (
    Api,
    Catalog,
    Group,
    Kind,
    Version,
    is_ranked,
    resources_of,
)
from kube_discovery_proxy.apis.release import Release
from kube_discovery_proxy.apis.removals import Removals
from kube_discovery_proxy.gitops.dependents import Needs
from kube_discovery_proxy.policy import Deny, Mode, Policy
from kube_discovery_proxy.policy.client import Client


class State(StrEnum):
    SHOWN = "shown"
    HIDDEN = "hidden"
    # Listed without `list` and `watch`: manifests still apply, and sweeps pass it by.
    UNWATCHED = "unwatched"


class Cause(StrEnum):
    """What decided a verdict."""

    NONE = ""
    KEEP = "keep"
    EXCLUDE = "exclude"
    DENY = "deny"
    IN_USE = "keepInUse"
    # The applications have not been read, so one of them may need it.
    PENDING = "pending"
    MODE = "mode"
    TWIN = "twin"


class Verdict(NamedTuple):
    state: State
    # The cause, in words.
    reason: str = ""
    # A rule decided it, not the mode.
    by_rule: bool = False
    cause: Cause = Cause.NONE

    @property
    def hidden(self) -> bool:
        return self.state is State.HIDDEN


class VersionVerdict(NamedTuple):
    listed: bool
    resources: Mapping[str, Verdict]


SHOWN = Verdict(State.SHOWN)
_TWIN_GROUPS = frozenset(api.group for api in lifecycle.TWINS)


@dataclass(frozen=True, eq=False)
class PolicyView:
    """A policy applied to one reading of a cluster. A new reading makes a new view."""

    policy: Policy
    catalog: Catalog = field(default_factory=dict)
    server: Release | None = None
    target: Release | None = None
    # (group, version) -> an application that needs it. None until applications have been read.
    in_use: Mapping[tuple[str, str], str] | None = None
    # What else the applications need. `depending_on` sets this together with `in_use`.
    needs: Needs = field(default_factory=Needs)
    # Whether it answers Helm itself, which renders charts by what it is shown.
    answers_helm: bool = False
    _groups: dict[str, dict[str, VersionVerdict]] = field(default_factory=dict, init=False)
    _current: set[Api] = field(default_factory=set, init=False)

    @property
    def mode(self) -> Mode:
        """The mode by which verdicts are reached."""
        policy = self.policy
        needs = self.needs
        cannot_tell = (policy.keep_in_use and self.in_use is None) or needs.unread or needs.stale
        if cannot_tell or self.answers_helm:
            return Mode.COMPATIBLE
        return self.policy.mode if self.policy.filters else Mode.PREFERRED

    @property
    def effective_target(self) -> Release | None:
        """The release whose removals count: the target, unless the server is already past it."""
        return max(filter(None, (self.target, self.server)), default=None)

    @cached_property
    def for_helm(self) -> Self:
        return replace(self, answers_helm=True) if self.policy.shows_helm_every_version else self

    @cached_property
    def unfiltered(self) -> Self:
        """The view of a client that does not go through the proxy."""
        return replace(self, policy=replace(self.policy, mode=Mode.OBSERVE))

    def for_client(self, client: Client) -> Self:
        return self.for_helm if client is Client.HELM else self

    def gives_chart_entries(self, client: Client) -> bool:
        """Whether this client may render charts. A client in another language could be misled."""
        return self.policy.protect_charts and client is not Client.OTHER

    def depending_on(self, needs: Needs) -> Self:
        if not self.policy.keep_in_use:
            return self
        if (
            self.policy.shows_helm_every_version
        ):  # helm-controller is shown every version in any case
            needs = needs.without_unread_helm_releases()
        return replace(self, in_use=None if needs.pending else needs.versions(), needs=needs)

    def with_catalog(self, catalog: Catalog) -> Self:
        """Judge by a new catalog. An unchanged group with no twins keeps its verdicts."""
        view = replace(self, catalog=catalog)
        view._groups.update(
            (name, verdicts)
            for name, verdicts in self._groups.items()
            if catalog.get(name) == self.catalog[name] and name not in _TWIN_GROUPS
        )
        return view

    def without_applications(self) -> Self:
        """Make the view of a cluster on which nothing is in use."""
        return replace(self, in_use={}, needs=Needs())

    def at_its_strictest(self) -> Self:
        """Give the view that hides all that this policy could, whatever is in use."""
        mode = Mode.STRICT if self.policy.mode is Mode.STRICT else Mode.PREFERRED
        return replace(self.without_applications(), policy=replace(self.policy, mode=mode))

    def group(self, name: str) -> Mapping[str, VersionVerdict]:
        """Give the verdicts on a group's versions, the preferred one first."""
        if name not in self.catalog:
            return {}
        if name not in self._groups:
            self._groups[name] = self._judge_group(name, self.catalog[name])
        return self._groups[name]

    def verdict(self, api: Api, kind: str = "") -> Verdict:
        """Give the verdict on any API, served or not."""
        version = self.group(api.group).get(api.version)
        if version and api.resource in version.resources:
            return version.resources[api.resource]
        return self._by_rule(api, kind or self.kind(api)) or self.need(api) or SHOWN

    def need(self, api: Api, *, watched: bool = False) -> Verdict | None:
        """Whether something needs this API, and why.

        To apply a manifest, it is enough that its version is listed. A twin is needed `watched`
        only by an application that has that very kind, which could not be pruned otherwise.
        """
        if watched:
            user = self.needs.kept.get(api.kind(self.kind(api))) or self.unread_user_of(api)
        else:
            user = (self.in_use or {}).get(api.group_version, "")
        if user:
            return Verdict(State.SHOWN, f"keepInUse: {user}", by_rule=True, cause=Cause.IN_USE)
        if watched and self.needs.pending and self.policy.shows_helm_every_version:
            return Verdict(
                State.SHOWN, "applications are not read", by_rule=True, cause=Cause.PENDING
            )
        return None

    def withholds(self, api: Api, kind: str) -> Verdict | None:
        """Give the verdict of `exclude` or `deny`, which no application's need overrules."""
        verdict = self._by_rule(api, kind) if self.policy.filters else None
        return verdict if verdict and verdict.hidden else None

    def kind(self, api: Api) -> str:
        served = resources_of(self.catalog, api.group, api.version) or {}
        others = ((v.resources or {}).get(api.resource) for v in self.catalog.get(api.group, ()))
        known = (
            served.get(api.resource) or lifecycle.TABLE.get(api) or next(filter(None, others), None)
        )
        return known.kind if known else ""

    def api_of(self, kind: Kind) -> Api:
        """Find a kind's API. Its resource is empty if neither cluster nor table knows it."""
        served = resources_of(self.catalog, kind.group, kind.version) or {}
        name = next((name for name, resource in served.items() if resource.kind == kind.kind), "")
        unserved = lifecycle.BY_KIND.get(kind, Api(kind.group, kind.version, ""))
        return Api(kind.group, kind.version, name) if name else unserved

    def serves(self, kind: Kind) -> bool:
        """Whether the server may serve this kind. A version that could not be read may."""
        versions = (v for v in self.catalog.get(kind.group, ()) if v.name == kind.version)
        return any(
            v.resources is None or kind.kind in [r.kind for r in v.resources.values()]
            for v in versions
        )

    @cached_property
    def removals(self) -> Removals:
        policy = self.policy
        return Removals(
            policy.removals, policy.upgrade, self.catalog, self.server, self.effective_target
        )

    def is_removed(self, api: Api, kind: str) -> bool:
        """Whether the target removes an API that the server is taken to have."""
        ending = self.removals.ending(api, kind)
        return bool(ending and ending.is_due)

    def is_current(self, api: Api) -> bool:
        """Whether it is served and shown, and no end of it is known."""
        if api not in self._current and api not in lifecycle.TABLE:
            version = self.group(api.group).get(api.version)
            verdict = version.resources.get(api.resource) if version else None
            if verdict and not verdict.hidden and not self.removals.ending(api, self.kind(api)):
                self._current.add(api)
        return api in self._current

    def is_twin(self, api: Api) -> bool:
        """Whether this is an old name for objects whose new name is served and shown."""
        return api in lifecycle.TWINS and bool(self.picked(lifecycle.TWINS[api], api.resource))

    def unread_user_of(self, twin: Api) -> str:
        """Give an application in error that lists this twin's objects, under either name."""
        listed = self.needs.unread_kinds
        kind = self.kind(twin)
        return listed.get((twin.group, kind)) or listed.get((lifecycle.TWINS[twin], kind), "")

    def picked(self, group: str, resource: str) -> str | None:
        """Give the version in which a client of the proxy finds this resource."""
        return next(_listing(self.group(group), resource), None)

    def served(self) -> Iterator[tuple[Api, Verdict]]:
        for group in self.catalog:
            for version, verdicts in self.group(group).items():
                for resource, verdict in verdicts.resources.items():
                    yield Api(group, version, resource), verdict

    def needs_resources(self, group: str, versions: Iterable[str]) -> bool:
        """Whether anything in this group can be hidden, or can hide a twin."""
        versions = list(versions)
        return (
            len(versions) > 1
            or group in lifecycle.GROUPS
            or group in vendors.GROUPS
            or group in self.policy.upgrade.groups
            or any(rule.touches(group, v) for rule in self.policy.rules for v in versions)
        )

    def _by_rule(self, api: Api, kind: str) -> Verdict | None:
        policy = self.policy
        for rule in policy.keep:
            if rule.matches(*api, kind):
                return Verdict(State.SHOWN, f"keep: {rule.text}", by_rule=True, cause=Cause.KEEP)
        for rule in policy.exclude:
            if rule.matches(*api, kind):
                return Verdict(
                    State.HIDDEN, f"exclude: {rule.text}", by_rule=True, cause=Cause.EXCLUDE
                )
        # Never advertise what will be refused: one failed list fails Argo CD's whole cache.
        if policy.deny is not Deny.NONE and self.is_removed(api, kind):
            return Verdict(State.HIDDEN, f"deny: {policy.deny}", by_rule=True, cause=Cause.DENY)
        return None

    def _judge_group(self, group: str, versions: Group) -> dict[str, VersionVerdict]:
        judged: dict[str, VersionVerdict] = {}
        preferred = ""
        for version in versions:
            ruled = {}
            for name, resource in (version.resources or {}).items():
                api = Api(group, version.name, name)
                ruled[name] = self._by_rule(api, resource.kind) or self.need(api)
            if self.policy.excluding(group, version.name) or _all_hidden(ruled.values()):
                judged[version.name] = VersionVerdict(
                    listed=False, resources={n: v for n, v in ruled.items() if v}
                )
                continue
            preferred = preferred or version.name
            judged[version.name] = self._judge_version(group, version, ruled, preferred, judged)
        return judged

    def _judge_version(
        self,
        group: str,
        version: Version,
        ruled: Mapping[str, Verdict | None],
        preferred: str,
        earlier: Mapping[str, VersionVerdict],
    ) -> VersionVerdict:
        mode = self.mode
        outranked = mode is Mode.STRICT and version.name != preferred
        verdicts: dict[str, Verdict] = {}
        twins: dict[str, Verdict] = {}
        for name, by_rule in ruled.items():
            api = Api(group, version.name, name)
            first = next(_listing(earlier, name), None)
            verdict = by_rule or SHOWN
            if not by_rule and outranked:
                verdict = Verdict(
                    State.HIDDEN, f"{preferred} is preferred (strict)", cause=Cause.MODE
                )
            elif not by_rule and first and mode is not Mode.COMPATIBLE and is_ranked(version.name):
                verdict = Verdict(State.HIDDEN, f"{first} is preferred", cause=Cause.MODE)

            if self.is_twin(api) and not (by_rule and by_rule.hidden):
                reason = f"twin of {lifecycle.TWINS[api]}"
                if needed := self.need(api, watched=True) or self._kept_for_charts(api):
                    verdict = needed
                elif not by_rule and mode is not Mode.COMPATIBLE:
                    verdict = Verdict(State.HIDDEN, reason, cause=Cause.TWIN)
                    twins[name] = Verdict(State.UNWATCHED, reason, cause=Cause.TWIN)
                elif not first:
                    verdict = Verdict(State.UNWATCHED, reason, verdict.by_rule, Cause.TWIN)
            verdicts[name] = verdict

        if not verdicts:  # unread, or empty upstream: not for the policy to drop
            return VersionVerdict(not outranked or self._may_keep(group, version.name), {})
        if _all_hidden(verdicts.values()):
            return VersionVerdict(listed=False, resources=verdicts)
        # If Argo CD finds a kind missing from a listed version, it can prune the live object
        # under its other name. So where the version stays, its twins stay too.
        return VersionVerdict(listed=True, resources=verdicts | twins)

    def _kept_for_charts(self, twin: Api) -> Verdict | None:
        """Keep a twin that a `keep` names by kind, if charts have no entry to find it by."""
        rules = () if self.policy.protect_charts else self.policy.keep
        rule = next((r for r in rules if r.names_kinds and r.matches(*twin, self.kind(twin))), None)
        return (
            Verdict(State.SHOWN, f"keep: {rule.text}", by_rule=True, cause=Cause.KEEP)
            if rule
            else None
        )

    def _may_keep(self, group: str, version: str) -> bool:
        return (group, version) in (self.in_use or ()) or any(
            rule.touches(group, version) for rule in self.policy.keep
        )


def _listing(versions: Mapping[str, VersionVerdict], resource: str) -> Iterator[str]:
    for name, version in versions.items():
        if resource in version.resources and not version.resources[resource].hidden:
            yield name


def _all_hidden(verdicts: Iterable[Verdict | None]) -> bool:
    hidden = [verdict is not None and verdict.hidden for verdict in verdicts]
    return bool(hidden) and all(hidden)
