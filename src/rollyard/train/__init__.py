"""Training a network: recipes, cloning, recurrent PPO, and what a training leaves behind."""
