"""`counter.py` on OpenEnv's own server: python openenv_peer.py PORT thread|inline"""

import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Add(Action):
    type: str
    tool_name: str
    arguments: dict[str, int]


class Seen(Observation):
    text: str


class Counter(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed: int | None = None, **more: object) -> Seen:
        self.total = 0
        return Seen(text="0")

    def step(self, action: Add, **more: object) -> Seen:
        self.total += action.arguments["amount"]
        return Seen(text=str(self.total), reward=1.0, done=self.total >= 100)

    @property
    def state(self) -> State:
        return State()


class InlineCounter(Counter):
    async def step_async(self, action: Add, **more: object) -> Seen:
        return self.step(action)


if __name__ == "__main__":
    env = InlineCounter if sys.argv[2] == "inline" else Counter
    app = create_fastapi_app(env, Add, Seen, max_concurrent_envs=1024)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
