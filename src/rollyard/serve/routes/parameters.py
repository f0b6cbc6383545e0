"""Parameters that several protocols share."""

from typing import Annotated

from fastapi import Header, Query

RunId = Annotated[str | None, Header(alias="X-Run-Id", max_length=255)]
EnvName = Annotated[str | None, Query(max_length=255, description="By default, the first served.")]
