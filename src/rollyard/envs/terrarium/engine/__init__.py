"""The compiled world.

`state.World` is the truth, and `state.Creature` is the part of it that the creature knows. The
observations, the motor controller and the teacher are handed a `Creature` and never a `World`, so
nothing unseen can reach them.
"""
