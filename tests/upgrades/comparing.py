"""Asking `plan` about a batch of upgrades, and then installing them."""

import json
import time
from typing import NamedTuple

from kube_discovery_proxy.sandbox.apiserver import Sandbox
from tests.support.clients import cli, connection
from tests.support.vendor import release
from tests.support.webhook import Webhook, renaming
from tests.upgrades import cases
from tests.upgrades.trial import HarmError, Trial

# The apiserver delays each create for this long after a CRD is established.
YOUNG_SECONDS = 5


class Compared(NamedTuple):
    case: cases.Case
    outcome: str
    # What `plan` said of it, and the harm that followed, if any did.
    said: list
    harm: str

    def __str__(self):
        harm = self.harm or "no harm"
        return f"Seed {self.case.seed}: {self.outcome}, {harm}; {self.case.changes}; {self.said}"


def compare(seeds, kubernetes="1.34.3"):
    """A case whose object is harmed with no upgrade at all is left out."""
    with (
        Sandbox(kubernetes, audit=False) as cluster,
        Webhook(cluster, convert=renaming("before", "after")) as webhook,
        connection(cluster.kubeconfig()) as (link, token),
    ):
        trials = [Trial(link, token, cases.generate(seed, webhook.conversion)) for seed in seeds]
        trials = _sound(trials)
        folder = release(cluster.directory / "next", *(trial.case.coming for trial in trials))
        flags = f"--kubeconfig={cluster.kubeconfig()}", f"--crds={folder}", "-ojson"
        result = json.loads(cli("plan", *flags, code=(0, 3, 4)).stdout)
        link.close()  # it may have idled for too long
        harms = {trial: _harm(trial.install, trial.case.coming) for trial in trials}
        for trial in (trial for trial in trials if not harms[trial]):
            trial.wait()
            harms[trial] = _harm(trial.exercise)
    return [Compared(t.case, *_verdict(result, t.case.group), harms[t]) for t in trials]


def _sound(trials):
    trials = [trial for trial in trials if not _harm(trial.install, trial.case.first)]
    for trial in trials:
        trial.wait()
    time.sleep(YOUNG_SECONDS)
    trials = [trial for trial in trials if not _harm(_control, trial)]
    moved = [trial for trial in trials if trial.case.first != trial.case.now]
    for trial in moved:
        trial.install(trial.case.now)
    for trial in moved:
        trial.wait()
    return trials


def _control(trial):
    trial.make()
    trial.exercise()
    trial.delete()
    trial.make()


def _harm(step, *arguments):
    try:
        step(*arguments)
    except HarmError as error:
        return str(error)
    return ""


def _verdict(result, group):
    own = [found for found in result["findings"] if found["api"].startswith(f"{group}/")]
    blockers = [(found["message"], found["places"]) for found in own if found["blocks"]]
    gaps = [gap["message"] for gap in result["coverage"]["gaps"] if group in gap["message"]]
    listed = [(found["message"], found["places"]) for found in own]
    return ("blocked", blockers) if blockers else ("uncertain", gaps) if gaps else ("clear", listed)
