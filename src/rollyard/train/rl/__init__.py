"""Training networks, by cloning and PPO."""
