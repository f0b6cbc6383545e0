"""The task-app protocol's rollouts, trajectories, traces and task descriptions."""
