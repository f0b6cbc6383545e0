"""`rollyard check`: whether an environment keeps the contract, and whether reward is cheap."""
