"""The same steps must run, whether a `Pending` is awaited or started."""

import asyncio

import pytest

from kube_discovery_proxy.wire.pending import Pending


async def later(value):
    await asyncio.sleep(0)
    return value


def fail(_):
    raise ValueError


async def outcome_of(pending, way):
    """The last step's value or error, and the tasks that it took."""
    seen = []
    tasks = []

    def spawn(work):
        tasks.append(asyncio.create_task(work))
        return tasks[-1]

    pending.then(seen.append, seen.append)
    if way == "await":
        await pending
    else:
        pending.start(spawn)
        await asyncio.gather(*tasks)
    (outcome,) = seen
    return outcome, len(tasks)


@pytest.mark.parametrize("way", ["await", "start"])
@pytest.mark.parametrize(
    ("make", "outcome", "tasks"),
    [
        (lambda: Pending(1).then(str), "1", 0),
        (lambda: Pending(1).then(lambda n: Pending(n).then(str)).then(list), ["1"], 0),
        (lambda: Pending(1).then(fail).then(str).then(str, type), ValueError, 0),
        (lambda: Pending(KeyError()).then(str, lambda error: error).then(str, type), KeyError, 0),
        (lambda: Pending(later(1)).then(later).then(str), "1", 1),
        (lambda: Pending(1).then(later).then(fail).then(str, lambda _: later(2)), 2, 1),
    ],
)
async def test_steps_run_in_order_and_take_a_task_only_to_wait(way, make, outcome, tasks):
    assert await outcome_of(make(), way) == (outcome, tasks * (way == "start"))


async def test_the_steps_that_are_left_see_a_cancel_even_if_the_task_has_not_begun():
    seen = []
    tasks = []
    pending = Pending(asyncio.sleep(60)).then(seen.append, lambda error: seen.append(type(error)))
    pending.start(lambda work: tasks.append(asyncio.create_task(work)) or tasks[0])
    pending.cancel()
    await asyncio.wait(tasks)
    assert seen == [asyncio.CancelledError]


async def test_an_error_that_no_step_takes_is_not_lost():
    tasks = []
    Pending(1).then(fail).start(lambda work: tasks.append(asyncio.create_task(work)))
    with pytest.raises(ValueError, match=r"^$"):
        await tasks[0]
