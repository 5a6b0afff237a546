"""Runs an agent in a group of rollouts, and replaces those that the platform loses."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._drivers import finish
from ._records.tasks import GradeResult
from ._sandbox import AsyncSandbox
from ._sync import Sandbox
from .errors import ClientError, PlatformError, SandlotError, WorkloadError

T = TypeVar("T")

_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Member(Generic[T]):
    """One of a group. It has a `reward`, or has `failed`, or is `lost`.

    `value` is what the agent returned, unless it raised `agent_error`. `faults` has one error for each lost try.
    """

    result: GradeResult | None = None
    value: T | None = None
    agent_error: WorkloadError | None = None
    faults: list[SandlotError]

    @property
    def reward(self) -> float | None:
        """What the verifier gave, if it gave anything."""
        return self.result.reward if self.result else None

    @property
    def failed(self) -> bool:
        """The workload kept it from a reward: count that against the agent. `result.cause` says how."""
        return self.result is not None and self.result.cause is not None

    @property
    def lost(self) -> bool:
        """Every try was lost, which says nothing about the agent: leave it out."""
        return self.result is None


def run_group(
    start: Callable[[int], Sequence[Sandbox]],
    count: int,
    agent: Callable[[Sandbox, int], T],
    *,
    tries: int = _TRIES,
    variables: Mapping[str, str] | None = None,
) -> list[Member[T]]:
    """Call `agent(box, index)` in `count` rollouts, each on a thread, then grade and destroy them.

    `start` makes so many rollouts, as `task.rollouts` and a snapshot's `fork` do. A member that the platform loses
    starts again in a new one, for `tries` in all. `variables` are for the verifier.
    """

    async def start_inner(count: int) -> list[AsyncSandbox]:
        return [box._inner for box in start(count)]

    async def act(box: AsyncSandbox, index: int) -> T:
        return agent(Sandbox._of(box), index)

    group = _Group(start_inner, act, tries, variables)
    boxes = finish(group.start(count))
    with ThreadPoolExecutor(count, "sandlot group") as pool:
        try:
            runs = [pool.submit(finish, group.run(box, index)) for index, box in enumerate(boxes)]
            for run in as_completed(runs):
                run.result()
            return [run.result() for run in runs]
        finally:
            finish(group.stop())  # which ends the calls that other threads are in


async def run_group_async(
    start: Callable[[int], Awaitable[Sequence[AsyncSandbox]]],
    count: int,
    agent: Callable[[AsyncSandbox, int], Awaitable[T]],
    *,
    tries: int = _TRIES,
    variables: Mapping[str, str] | None = None,
) -> list[Member[T]]:
    """`run_group` for asyncio, with a task for each member."""
    group = _Group(start, agent, tries, variables)
    runs = [asyncio.ensure_future(group.run(box, index)) for index, box in enumerate(await group.start(count))]
    try:
        return await asyncio.gather(*runs)
    finally:
        for run in runs:
            run.cancel()
        await asyncio.gather(group.stop(), *runs, return_exceptions=True)


class _Group(Generic[T]):
    def __init__(
        self,
        start: Callable[[int], Awaitable[Sequence[AsyncSandbox]]],
        agent: Callable[[AsyncSandbox, int], Awaitable[T]],
        tries: int,
        variables: Mapping[str, str] | None,
    ) -> None:
        if tries < 1:
            raise ClientError("invalid_request", f"tries must be at least 1, not {tries}")
        self._start, self._agent, self._tries, self._variables = start, agent, tries, variables
        self._live: set[AsyncSandbox] = set()
        self._stopped = False

    async def start(self, count: int) -> Sequence[AsyncSandbox]:
        boxes = await self._start(count)
        self._live.update(boxes)
        return boxes

    async def stop(self) -> None:
        self._stopped = True
        for box in self._live.copy():
            await self._destroy(box)

    async def run(self, first: AsyncSandbox, index: int) -> Member[T]:
        faults: list[SandlotError] = []
        while len(faults) < self._tries and not self._stopped:
            try:
                box = (await self.start(1))[0] if faults else first
                try:
                    if not self._stopped:
                        return await self._play(box, index, faults)
                finally:
                    await self._destroy(box)
            except SandlotError as error:
                # A node whose host has rebooted knows nothing of the sandbox.
                if not isinstance(error, PlatformError) and error.code != "sandbox_not_found":
                    raise
                faults.append(error)
        return Member(faults=faults)

    async def _play(self, box: AsyncSandbox, index: int, faults: list[SandlotError]) -> Member[T]:
        value, agent_error = None, None
        try:
            value = await self._agent(box, index)
        except WorkloadError as error:
            agent_error = error  # as after a timeout, what it has done is graded
        result = await box.grade(final=True, variables=self._variables)
        if result.cause and not isinstance(result.cause, WorkloadError):
            raise result.cause
        return Member(result=result, value=value, agent_error=agent_error, faults=faults)

    async def _destroy(self, box: AsyncSandbox) -> None:
        with contextlib.suppress(SandlotError):  # a result is worth more, and its TTL ends it
            await box.destroy()
        self._live.discard(box)
