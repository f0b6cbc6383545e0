"""Going on from a turn of a stored episode."""

from dataclasses import replace

from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import Episode, Run
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.runs.replay import spec_of
from rollyard.runs.store import Store
from rollyard.runs.worker import Job


class Fork:
    """The state after `turn` turns of an episode. At 0, that is its opening."""

    def __init__(self, store: Store, episode_id: str, turn: int) -> None:
        episode = store.episode(episode_id)
        self.run: Run = store.run(episode.result.run_id)
        if not self.run.exact:
            raise UsageError(f"{self.run.settings.env} declares exact = False, so it cannot fork.")
        last = max(len(episode.turns) - 1, 0)
        if not 0 <= turn <= last:
            raise UsageError(f"{episode_id} can go on after turns 0 to {last}. Choose one of them.")
        self.spec: EnvSpec = spec_of(self.run)
        self.seeds = Seeds.of([episode.result.seed])
        turns = [
            replace(each, exchanges=[made for made in each.exchanges if made.agent != "policy"])
            for each in episode.turns[:turn]
        ]
        self._past = Episode(
            episode.result, episode.briefing, episode.opening, turns, inherited=episode.inherited
        )

    def job(self, policy: Policy, max_turns: int | None = None) -> Job:
        if max_turns is not None and max_turns <= len(self._past.turns):
            raise UsageError(
                "--max-turns counts the turns that are kept. Make it more than --turn."
            )
        return Job(self.spec, policy, max_turns or self.run.settings.max_turns, past=self._past)
