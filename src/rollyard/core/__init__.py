"""The contracts that everything else builds on."""
