from pathlib import Path

from rollyard import Env, Step, Task, Tasks

QUESTIONS = Path(__file__).with_name("quiz.jsonl")


class Question(Task):
    question: str
    answer: str


class Quiz(Env):
    """Answer the question with one word or number, and nothing else."""

    def __init__(self, questions: Path = QUESTIONS) -> None:
        self.tasks = Tasks.load(questions, Question)

    def reset(self, seed: int) -> str:
        self.task = self.tasks.pick(seed)
        return self.task.question

    def reply(self, text: str) -> Step:
        right = text.strip(" .\n").casefold() == self.task.answer.casefold()
        return Step("Right." if right else "Wrong.", reward=float(right), done=True)
