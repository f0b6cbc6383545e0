"""Going on from a turn of a stored episode."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from rollyard.core.errors import UsageError
from rollyard.core.policy import Policy
from rollyard.core.record import Episode, Run
from rollyard.core.seeds import Seeds
from rollyard.core.spec import EnvSpec
from rollyard.rollout.replay import hidden_options, spec_of
from rollyard.runs.worker import Job
from rollyard.store.store import Store

log = logging.getLogger(__name__)


class Fork:
    """The state after `turn` turns of an episode. At 0, that is its opening."""

    def __init__(
        self,
        store: Store,
        episode_id: str,
        turn: int,
        secrets: Mapping[str, object] = {},
        *,
        trust: bool = False,
    ) -> None:
        episode = store.episode(episode_id)
        self.run: Run = store.run(episode.result.run_id)
        if not (self.run.exact or self.run.keeps_files):
            raise UsageError(f"{self.run.settings.env} declares exact = False, so it cannot fork.")
        last = max(len(episode.turns) - 1, 0)
        if not 0 <= turn <= last:
            raise UsageError(f"{episode_id} can go on after turns 0 to {last}. Choose one of them.")
        files = [step.files for each in episode.turns[:turn] for step in each.steps if step.files]
        if files and files[-1].data is None:
            raise UsageError(
                f"by turn {turn} its file changes could not all be kept. Fork earlier."
            )
        if files and files[-1].processes:
            log.warning("Its files are restored, but not the processes that ran in the background.")
        self.spec: EnvSpec = spec_of(self.run, secrets, trust=trust)
        for name in hidden_options(self.run) - secrets.keys():
            log.warning("The option %s was not stored. Give it with --set %s=...", name, name)
        self.seeds = Seeds.of([episode.result.seed])
        turns = [
            replace(each, exchanges=[made for made in each.exchanges if made.maker != "player"])
            for each in episode.turns[:turn]
        ]
        self._past = Episode(episode.result, episode.briefing, episode.opening, turns)
        self._past.starts = episode.starts
        self._past.inherited = episode.inherited
        self._past.opening_exchanges = episode.opening_exchanges

    def job(
        self, policy: Policy, max_turns: int | None = None, roles: Mapping[str, Policy] = {}
    ) -> Job:
        """Return the job in which `policy` goes on from this state."""
        kept = max(Counter(turn.agent for turn in self._past.turns).values(), default=0)
        if max_turns is not None and max_turns <= kept:
            raise UsageError(
                "--max-turns counts the turns that are kept. Make it more than --turn."
            )
        settings = self.run.settings
        for role, was in settings.roles.items():
            if role not in roles and was["policy"] not in (settings.policy, policy.name):
                now = policy.name if role in self._past.starts else "the environment's own model"
                log.warning(
                    "%s had %s, and now has %s. To keep it, give --role.", role, was["policy"], now
                )
        max_turns, version = max_turns or settings.max_turns, settings.env_version
        return Job(
            self.spec,
            policy,
            max_turns,
            past=self._past,
            past_version=version,
            given_roles=roles,
            instructions=settings.instructions,
        )
