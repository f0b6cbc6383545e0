"""The policies that can take an agent's seat."""
