"""The short form of benchmarks/chaos.py."""

import subprocess
import sys
from pathlib import Path

import pytest

CHAOS = Path(__file__).parent.parent / "benchmarks" / "chaos.py"


@pytest.mark.parametrize("flags", ["--faults 21", "--faults 9 --programs"])
def test_kills_cancellations_and_time_outs_breach_no_rule(flags):
    done = subprocess.run([sys.executable, CHAOS, *flags.split()], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and " 0 breaches" in done.stdout, done.stdout + done.stderr
