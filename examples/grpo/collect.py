"""Collects two GRPO groups of one task: from its start, and from forks of a shared first turn."""

import argparse
import dataclasses
import functools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from policy import scripted_policy

import sandlot

MAX_TURNS = 8
COMMAND_SECONDS = 30
FAILURE_SCORE = 0.0  # the least that the task gives, or wrecking a sandbox would pay
FINDING_PENALTY = 0.5

Turns = list[dict[str, str]]


@dataclasses.dataclass
class Sample:
    turns: Turns
    reward: float | None  # the verifier's own, or else there is a cause
    cause: str | None
    findings: list[str]
    replaced: int
    score: float
    advantage: float = 0.0


def play(task: sandlot.TaskInfo, before: Turns, box: sandlot.Sandbox, index: int, limit: int = MAX_TURNS) -> Turns:
    """The generation loop. It goes on from the turns `before`, and returns them with its own."""
    turns, deadline = list(before), time.monotonic() + (task.agent_timeout_seconds or math.inf)
    while len(turns) < limit and (command := scripted_policy(task.instruction, turns, index)):
        if (left := deadline - time.monotonic()) <= 0:
            break
        try:
            result = box.exec(command, timeout_seconds=min(left, COMMAND_SECONDS), max_output_bytes=4096)
        except sandlot.SandlotError as error:
            if error.blame != "workload" and error.code not in ("invalid_request", "too_large"):
                raise
            turns.append({"command": command, "output": error.detail})  # the policy's own doing
            continue
        if result.blame == "platform":
            result.check()  # raises, so that this member is replaced
        turns.append({"command": command, "output": result.stdout + result.stderr})
    return turns


def sample_of(member: sandlot.Member[Turns], result: sandlot.GradeResult) -> Sample:
    findings = [finding.rule for finding in result.findings]
    score = (FAILURE_SCORE if result.reward is None else result.reward) - (FINDING_PENALTY if findings else 0)
    cause = result.cause.code if result.cause else None
    return Sample(member.value or [], result.reward, cause, findings, len(member.faults), score)


def collect(
    start: Callable[[int], Sequence[sandlot.Sandbox]], size: int, agent: Callable[[sandlot.Sandbox, int], Turns]
) -> list[Sample]:
    """Run one group. A member that was lost on every try is left out, and so moves no other's advantage."""
    samples = [sample_of(member, member.result) for member in sandlot.run_group(start, size, agent) if member.result]
    scores = [sample.score for sample in samples]
    if len(set(scores)) > 1:
        mean, spread = statistics.fmean(scores), statistics.pstdev(scores)
        for sample in samples:
            sample.advantage = (sample.score - mean) / spread
    return samples


def show(title: str, samples: list[Sample]) -> None:
    print(f"{title}\n  reward  score  advantage  replaced  findings")
    for s in samples:
        reward, findings = s.cause or f"{s.reward:.2f}", " ".join(s.findings) or "-"
        print(f"  {reward:>6}  {s.score:5.2f}  {s.advantage:+9.2f}  {s.replaced:8}  {findings}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8, help="rollouts in a group (default: 8)")
    parser.add_argument("--out", type=Path, help="write each group to this file, as a line of JSON")
    args = parser.parse_args()

    print("The policy is a script that stands in for a model.")
    with sandlot.Client() as client, client.job() as job:
        task = client.upload_task(Path(__file__).with_name("task"))  # set up once
        rollouts = functools.partial(task.rollouts, job=job.name)
        fresh = collect(rollouts, args.size, functools.partial(play, task.info, []))
        show("From the start:", fresh)

        with rollouts(1)[0] as trunk:
            prefix = play(task.info, [], trunk, 0, limit=1)
            # Unlike the trunk, a snapshot cannot be lost with a sandbox, so a late replacement starts alike.
            with trunk.snapshot() as branch_point:
                branched = collect(branch_point.fork, args.size, functools.partial(play, task.info, prefix))
        show("From forks of a shared first turn:", branched)

    if args.out:
        with args.out.open("w", encoding="utf-8") as out:
            for shared, samples in [(0, fresh), (len(prefix), branched)]:
                group = {"task_id": task.id, "instruction": task.info.instruction, "shared_turns": shared}
                print(json.dumps(group | {"samples": [dataclasses.asdict(s) for s in samples]}), file=out)


if __name__ == "__main__":
    try:
        main()
    except (sandlot.SandlotError, OSError) as error:
        sys.exit(str(error))
