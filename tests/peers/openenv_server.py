"""OpenEnv's own server, with an environment under each of several paths."""

import os
import random
import socket
import sys
import time

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError


class Try(Action):
    number: int = Field(ge=1, le=8)

    @field_validator("number")
    @classmethod
    def is_lucky(cls, number):
        if number == 8:
            raise PydanticCustomError("unlucky", "8 is unlucky")
        return number


class Hint(Observation):
    hint: str
    tries: int


class Guess(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def reset(self, seed=None, trouble=""):
        self.secret, self.tries, self.trouble = random.Random(seed).randint(1, 7), 0, trouble
        return Hint(hint=f"Seed {seed}.", tries=0, metadata={"at": time.time()})

    def step(self, action):
        match self.trouble:
            case "raise":
                raise ZeroDivisionError("the step broke")
            case "observation":
                return Hint(hint=None, tries=0)
            case "sleep":
                time.sleep(1.5)
            case "exit":
                os._exit(1)
        self.tries += 1
        right = action.number == self.secret
        done = right or self.tries == 4
        hint = "Right." if right else "Higher." if action.number < self.secret else "Lower."
        return Hint(hint=hint, tries=self.tries, reward=1 if right else -0.25, done=done)


class Adder(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def __init__(self):
        tools = FastMCP("adder")

        @tools.tool
        def add(amount: int) -> int:
            """Add to the total."""
            if amount < 0:
                raise ValueError("only upwards")
            self.total += amount
            return self.total

        super().__init__(tools)

    def reset(self, seed=None):
        self.total = 0
        return Observation(metadata={"goal": "Reach 5."})

    async def step_async(self, action):
        seen = await super().step_async(action)
        seen.reward = seen.done = self.total >= 5
        return seen

    def _step_impl(self, action, **more):
        raise NotImplementedError


app = FastAPI()
app.mount("/guess", create_fastapi_app(Guess, Try, Hint, max_concurrent_envs=64))
app.mount("/single", create_fastapi_app(Guess, Try, Hint))
app.mount(
    "/adder", create_fastapi_app(Adder, CallToolAction, CallToolObservation, max_concurrent_envs=2)
)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run(
    [socket.socket(fileno=int(sys.argv[1]))]
)
