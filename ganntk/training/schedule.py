"""The cycles of a run, their phases, and the steps that are logged."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ganntk.storage.records import PhaseName

CERTIFIED_LOG_LINES = 10  # at least, in each certified phase that has this many steps


@dataclass(frozen=True)
class Cycle:
    """One pass of the rate schedule, from `start` completed steps to `end`."""

    start: int
    certified_start: int  # equal to `end` if no certified phase follows the stochastic one
    end: int

    def list_input_steps(self, step: int, stop_step: int, count: int) -> list[int]:
        """Whose inputs `count` steps use: a certified step repeats the last stochastic one's."""
        last_step = min(stop_step, self.certified_start) - 1
        return [min(step + index, last_step) for index in range(count)]


@dataclass(frozen=True)
class Schedule:
    cycles: tuple[Cycle, ...]
    log_every: int
    is_plain_descent: bool  # gradient descent on one fixed loss: the run is one certified phase

    @property
    def total_steps(self) -> int:
        return self.cycles[-1].end

    def get_cycle(self, step: int) -> Cycle:
        """The cycle that holds `step`, counted from 1."""
        return next(cycle for cycle in self.cycles if step <= cycle.end)

    def get_phase(self, step: int) -> tuple[PhaseName, int]:
        """The phase that holds `step`, and the number of `step` in it, both counted from 1."""
        cycle = self.get_cycle(step)
        if self.is_plain_descent:
            return "certified", step
        if step > cycle.certified_start:
            return "certified", step - cycle.certified_start
        return "stochastic", step - cycle.start

    def get_next_logged_step(self, step: int) -> int:
        cycle = self.get_cycle(step + 1)
        candidates = [cycle.end, step - step % self.log_every + self.log_every if step else 1]
        if cycle.certified_start < cycle.end:
            interval = max(1, (cycle.end - cycle.certified_start) // CERTIFIED_LOG_LINES)
            done = step - cycle.certified_start
            phase_step = done - done % interval + interval if done > 0 else 1
            candidates.append(cycle.certified_start + phase_step)
        return min(candidates)

    def is_logged(self, step: int) -> bool:
        return step > 0 and self.get_next_logged_step(step - 1) == step


def build_schedule(
    cycle_ends: Sequence[int], certified_steps: int, log_every: int, *, is_plain_descent: bool
) -> Schedule:
    """The certified phase takes at most half of a cycle."""
    certified_steps = 0 if is_plain_descent else certified_steps
    cycles = tuple(
        Cycle(start, end - min(certified_steps, (end - start) // 2), end)
        for start, end in itertools.pairwise([0, *cycle_ends])
    )
    return Schedule(cycles, log_every, is_plain_descent)
