"""Print the CUDA extra that suits this machine's NVIDIA driver and GPUs, or nothing.

    python scripts/choose_cuda.py

`make setup` runs this before any package is installed, so it uses only the standard library.
"""

import re
import subprocess
import sys

# The oldest driver and compute capability of each build, newest build first, from
# https://docs.jax.dev/en/latest/installation.html
REQUIREMENTS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}
TIMEOUT_SECONDS = 30


def query_gpus(field: str) -> list[float]:
    """The leading number of one nvidia-smi field, for each GPU that reports it."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [float(number) for number in re.findall(r"^\d+\.\d+", output, re.MULTILINE)]


def choose_extra(driver: float, capabilities: list[float]) -> str:
    """The newest build among those that support the most GPUs. Empty if none supports any."""
    gpu_counts = {
        extra: sum(driver >= min_driver and x >= min_capability for x in capabilities)
        for extra, (min_driver, min_capability) in REQUIREMENTS.items()
    }
    best = max(gpu_counts, key=lambda extra: gpu_counts[extra])
    return best if gpu_counts[best] else ""


def main() -> None:
    # Separate queries, because old drivers refuse one that names compute_cap.
    if not (drivers := query_gpus("driver_version")):
        return
    if extra := choose_extra(drivers[0], query_gpus("compute_cap")):
        print(extra)
        return
    min_driver, min_capability = REQUIREMENTS["cuda12"]
    print(
        f"JAX cannot use this GPU with NVIDIA driver {int(drivers[0])}, and will run on the CPU: "
        f"it needs driver {min_driver} or later and compute capability {min_capability} or more",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
