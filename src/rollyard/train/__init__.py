"""Training: networks in `rl`, language models in `llm`, and the folder that both write."""
