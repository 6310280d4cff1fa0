"""The runner: plans, sweeps and resuming."""
