import random

from rollyard import Call, WorkspaceEnv, player


class Largest(WorkspaceEnv):
    """Do the task in a Linux shell. When it is done, say so without calling a tool."""

    def reset(self, seed: int) -> str:
        sizes = random.Random(seed).sample(range(1, 5000), 8)
        for number, size in enumerate(sizes):
            self.workspace.write(f"data/{number}.bin", bytes(size))
        self.largest = f"{sizes.index(max(sizes))}.bin"
        return "Write the name of the largest file in data/ to answer.txt."

    def final_reward(self) -> float:
        return float(self.workspace.run("cat answer.txt").output.strip() == self.largest)

    @player
    def scripted(self, observation, rng):
        yield Call("bash", {"command": "ls -S data | head -1 > answer.txt"})
