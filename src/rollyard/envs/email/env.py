"""The tools, the reward and the metrics."""

from collections.abc import Generator, Mapping
from datetime import date
from pathlib import Path
from random import Random
from typing import Annotated

from pydantic import BeforeValidator, Field, SecretStr

from rollyard.core.ask import Ask
from rollyard.core.env import Env
from rollyard.core.errors import ToolError, UsageError
from rollyard.core.step import Observation, Step
from rollyard.core.tasks import Tasks
from rollyard.core.tools import Script, player, tool
from rollyard.envs.email import text
from rollyard.envs.email.judging import Verdict, by_code, by_model
from rollyard.envs.email.mail.dates import DAY, seconds
from rollyard.envs.email.mail.inbox import Inbox
from rollyard.envs.email.mail.index import open_index
from rollyard.envs.email.questions import Question, put_to
from rollyard.envs.email.scripted import answering
from rollyard.envs.email.synthetic.mailbox import known_about, mailbox

REWARDS: Mapping[Verdict, float] = {"right": 1.0, "abstained": 0.0, "wrong": -1.0}
MOST_RESULTS, MOST_KEYWORDS, LONGEST_QUERY, LONGEST_ANSWER = 50, 20, 500, 2000

_PLAIN_DOUBT = 4
"""An abstention of up to this many words is not worth a model's opinion."""

# Models often give null for what they leave out, and text for a list. Said in the schema, that
# would lengthen every prompt.
Text = Annotated[str, BeforeValidator(lambda given: "" if given is None else given)]
Words = Annotated[
    list[str], BeforeValidator(lambda given: given.split() if type(given) is str else given or [])
]
Count = Annotated[int, Field(ge=1), BeforeValidator(lambda given: 10 if given is None else given)]


class EmailEnv(Env):
    """Answer a question by searching the asker's email.

    A right answer earns 1, and a wrong one or none -1. If the mail does not say, terminate for 0.
    """

    version = "2"
    max_turns = 10

    def __init__(
        self,
        mail: Path | None = None,
        questions: Path | None = None,
        mail_seed: int = 0,
        judge: str | None = None,
        judge_url: str | None = None,
        judge_api_key: SecretStr | None = None,
    ) -> None:
        if mail and not questions:
            raise UsageError("mail of your own needs questions. Add --set questions=FILE.")
        if judge and ":" not in judge and not judge_url:
            raise UsageError(
                f"no judge named '{judge}'. Use a model such as openai:MODEL, or a name with"
                " judge_url; or leave it out, to judge by code."
            )
        if (judge_url or judge_api_key) and not judge:
            raise UsageError("the judge has no model. Name it with --set judge=MODEL.")
        self._index = open_index(Path(mail)) if mail else mailbox(mail_seed)[0]
        self.tasks = (
            put_to(Tasks.load(questions, Question), self._index)
            if questions
            else mailbox(mail_seed)[1]
        )
        self._synthetic = not mail
        self._mail_seed = None if questions else mail_seed
        self._judge = judge
        key = judge_api_key and judge_api_key.get_secret_value()
        self._judge_settings = {"inference_url": judge_url, "api_key": key}

    def reset(self, seed: int) -> Observation:
        self._question = question = self.tasks.pick(seed)
        tomorrow = (question.query_date - date(1970, 1, 1)).days + 1
        self._inbox = Inbox(self._index, question.inbox_address, tomorrow * DAY)
        self._verdict: Verdict | None = None
        self._turns = 0
        self._met: dict[str, set[int]] = {"found": set(), "read": set(), "cited": set()}
        data = {
            "question": question.question,
            "inbox_address": question.inbox_address,
            "query_date": question.query_date.isoformat(),
            "synthetic": self._synthetic,
            # So that a replay notices other mail, even where its calls would not have met it.
            "mail_hash": self._index.digest,
        }
        return Observation(text.opening(question, self._synthetic), data)

    @tool
    def search_emails(
        self,
        keywords: Words,
        from_addr: Text = "",
        to_addr: Text = "",
        sent_after: Text = "",
        sent_before: Text = "",
        max_results: Count = 10,
        inbox: Text = "",
    ) -> str:
        """List emails that have all the keywords, newest first. Dates are YYYY-MM-DD."""
        self._turns += 1
        if (
            len(keywords) > MOST_KEYWORDS
            or len("".join((*keywords, from_addr, to_addr))) > LONGEST_QUERY
        ):
            raise ToolError(
                f"give at most {MOST_KEYWORDS} keywords and {LONGEST_QUERY} characters."
            )
        span = _timestamp("sent_after", sent_after), _timestamp("sent_before", sent_before)
        most = min(max_results, MOST_RESULTS)
        hits = self._inbox.search(keywords, from_addr, to_addr, *span, most)
        self._met["found"] |= {hit.number for hit in hits}
        return text.listing(hits)

    @tool
    def read_email(self, message_id: str) -> str:
        """Read an email."""
        self._turns += 1
        if not (messages := self._inbox.read(message_id)):
            # The same words whether it is another's, later, or nobody's.
            raise ToolError("this inbox has no such email. Use an id from search_emails.")
        self._met["read"] |= messages.keys()
        return text.emails(messages.values())

    @tool
    def answer_question(
        self,
        answer: str,
        sources: Words = [],  # noqa: B006
    ) -> Generator[Ask, str, Step]:
        """Give one answer, in as few words as you can, and the ids of the emails that show it."""
        self._turns += 1
        if len(answer) > LONGEST_ANSWER or len(sources) > MOST_RESULTS:
            raise ToolError(f"give at most {LONGEST_ANSWER} characters and {MOST_RESULTS} sources.")
        self._met["cited"] = {number for each in sources for number in self._inbox.read(each)}
        question = self._question
        known = None if self._mail_seed is None else known_about(self._mail_seed, question)
        verdict = by_code.verdict(question.question, question.answer, answer, known)
        if self._judge and not (verdict == "abstained" and len(answer.split()) <= _PLAIN_DOUBT):
            verdict = yield from by_model.verdict(
                question, answer, self._judge, self._judge_settings
            )
        return self._end(verdict)

    @tool(quits=True)
    def terminate(self) -> Step:
        """Say that you do not know."""
        self._turns += 1
        return self._end("abstained")

    def final_reward(self) -> float:
        """Score an episode that ran out of turns as wrong, as that is no abstention."""
        return 0.0 if self._verdict else REWARDS["wrong"]

    def reference(self) -> object:
        return self._question.model_dump(mode="json", include={"answer", "message_ids"})

    def metrics(self) -> Mapping[str, float]:
        metrics: dict[str, float] = {
            "correct": self._verdict == "right",
            "abstained": self._verdict == "abstained",
            "turns": self._turns,
        }
        if needed := [self._inbox.read(each).keys() for each in self._question.message_ids]:
            metrics["in_sight"] = sum(map(bool, needed)) / len(needed)
            for name, met in self._met.items():
                metrics[name] = sum(bool(numbers & met) for numbers in needed) / len(needed)
        return metrics

    @player
    def scripted(self, observation: Observation, rng: Random) -> Script:
        """Searches and reads, and does not know the answer."""
        return answering(observation.text)

    def _end(self, verdict: Verdict) -> Step:
        self._verdict = verdict
        return Step(f"{verdict.capitalize()}.", REWARDS[verdict], done=True)


def _timestamp(name: str, given: str) -> int | None:
    if (timestamp := seconds(given)) is None and given.strip():
        raise ToolError(f"write {name} as YYYY-MM-DD.")
    return timestamp
