"""The task-app protocol: its messages, and its client."""
