from hypothesis import given
from hypothesis import strategies as st

from ganntk.training.schedule import build_schedule


@given(
    st.sets(st.integers(1, 400), min_size=1, max_size=3), st.integers(0, 120), st.integers(1, 500)
)
def test_each_certified_phase_is_logged_from_its_first_step_to_its_last(
    ends, certified_steps, every
):
    schedule = build_schedule(sorted(ends), certified_steps, every, is_plain_descent=False)
    logged = {step for step in range(1, max(ends) + 1) if schedule.is_logged(step)}
    assert logged >= {1, *ends, *range(every, max(ends), every)}
    for cycle in schedule.cycles:
        phases = [schedule.get_phase(step) for step in range(cycle.start + 1, cycle.end + 1)]
        length = min(certified_steps, len(phases) // 2)
        assert phases == [
            *(("stochastic", step + 1) for step in range(len(phases) - length)),
            *(("certified", step + 1) for step in range(length)),
        ]
        lines = [step for step in logged if cycle.end - length < step <= cycle.end]
        assert len(lines) >= min(length, 10)
        assert not length or cycle.certified_start + 1 in lines
