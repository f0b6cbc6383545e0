"""The environments of the released stores. Their rules must never change."""

from rollyard import Call, MultiAgentEnv, Step, WorkspaceEnv, player


class Bids(MultiAgentEnv):
    """The longer word wins."""

    agents = ("opener", "closer")

    def reset(self, seed):
        self.words = []
        return "Say a word."

    def reply(self, text):
        self.words.append(text)
        self.tell(f"The other said {text}.")
        if len(self.words) < 2:
            return Step("Noted.")
        lead = len(self.words[0]) - len(self.words[1])
        return Step("Over.", done=True, rewards={"opener": lead, "closer": -lead})

    @player
    def scripted(self, observation, rng):
        yield self.agent * (1 + len(self.words))


class Copying(WorkspaceEnv):
    """Copy a.txt to b.txt."""

    def reset(self, seed):
        self.workspace.write("a.txt", "harbour")
        return "Begin."

    def final_reward(self):
        return float(self.workspace.run("cat b.txt").output == "harbour")

    @player
    def scripted(self, observation, rng):
        yield Call("bash", {"command": "cp a.txt b.txt"})
        yield "Done."
