"""What every compiled world shares: the engine's contract, its threads and its Gymnasium views."""
