"""The gaps that show only once all has been read: what was there, but could not be judged."""

from collections.abc import Iterator

from kube_discovery_proxy.core import lifecycle
from kube_discovery_proxy.core.api import api_version
from kube_discovery_proxy.core.coverage import Gap, Lack, Source
from kube_discovery_proxy.core.lifecycle import vendors
from kube_discovery_proxy.core.plan.usage import Usage
from kube_discovery_proxy.core.policy import unjudged
from kube_discovery_proxy.core.policy.verdicts import Judge


def of(judge: Judge, usage: Usage) -> Iterator[Gap]:
    for sentence in sorted(set(usage.gaps) - set(usage.coverage.not_read)):
        yield Gap(Source.APPLICATIONS, Lack.FAILED, sentence, "Plan again once it can be read.")
    yield from unjudged.gaps(judge, usage.groups)
    for message in _silent_versions(judge, losing=True):
        yield Gap(Source.DISCOVERY, Lack.FAILED, message, "Mend or delete its APIService.")
    yield from _applications(usage)
    for title, test in usage.charts.tests if usage.charts else ():
        if test.pattern is None and not judge.policy.protect_charts:
            message = f"{title}: {test.file}:{test.line} computes what it tests for."
            yield Gap(Source.CHARTS, Lack.PARTIAL, message, "Turn protectCharts on.")


def notes(judge: Judge, usage: Usage) -> Iterator[str]:
    """What was not read, and cannot change the answer."""
    for message in _silent_versions(judge, losing=False):
        yield f"{message} No removal is known in its group."
    if usage.remote:
        yield f"Applications for other clusters were skipped: {usage.remote}."


def _silent_versions(judge: Judge, *, losing: bool) -> Iterator[str]:
    """`losing` picks between the groups that are known to lose a version, and the others."""
    for group, versions in judge.catalog.items():
        is_listed = any(removal.api.names_group(group) for removal in judge.policy.removals)
        if losing == (is_listed or group in lifecycle.GROUPS or group in vendors.GROUPS):
            for version in versions:
                if version.resources is None and not judge.policy.excluding(group, version.name):
                    yield f"{api_version(group, version.name)}: its discovery did not answer."


def _applications(usage: Usage) -> Iterator[Gap]:
    if usage.named:
        yield Gap(
            Source.APPLICATIONS,
            Lack.PARTIAL,
            f"Applications whose destination is a name were not judged: {usage.named}. "
            "The name may be this cluster's, so keepInUse and -o config keep what they use.",
            "Grant list on the cluster Secrets, which resolve those names.",
        )
    for title, error in sorted(usage.needs().unread.items()):
        release = usage.stand_ins.get(title)
        if release not in usage.release_names:
            message = f"{title}: its status does not tell what it uses ({error})."
            remedy = "Mend the application or delete it."
            if release:
                remedy = f"Let plan read the Helm release {'/'.join(release)}, once there is one."
            yield Gap(Source.APPLICATIONS, Lack.PARTIAL, message, remedy)
