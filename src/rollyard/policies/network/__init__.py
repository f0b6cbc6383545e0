"""Neural policies: what a network takes, the network, its checkpoints, and playing one."""
