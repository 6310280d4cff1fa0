"""Random runs on instruments that misbehave. Any run that passes a limit, or leaves an output on unsaid, fails.

python -m benchmarks.safety [RUNS] [RUNS_ON_SOCKETS] [FIRST_SEED]
"""

import logging
import sys

from tests.drivers.trials import Trial


def main(runs=10_000, on_sockets=200, first_seed=1000):
    logging.getLogger("hwloop").setLevel(logging.ERROR)
    for count, sockets in ((runs, False), (on_sockets, True)):
        outcomes = [Trial(first_seed + index, sockets=sockets).run() for index in range(count)]
        print(
            f"{count:,} runs {'through PyVISA-py' if sockets else 'on wires in memory'} kept the limits, with "
            f"{sum(outcome.faults for outcome in outcomes):,} faults in "
            f"{sum(sum(outcome.commands.values()) for outcome in outcomes):,} commands. "
            f"{sum(outcome.lit for outcome in outcomes):,} drove a lit LED, "
            f"{sum(not outcome.errors for outcome in outcomes):,} raised no error, and "
            f"{sum(outcome.unconfirmed for outcome in outcomes):,} named an output that they could not confirm."
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
