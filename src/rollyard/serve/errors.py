"""Errors as callers get them. Their clients retry every 5xx, so a caller's mistake is a 4xx."""

from pydantic import ValidationError

from rollyard.core.errors import RollyardError, StoreError, UsageError, complaints
from rollyard.core.record import Result
from rollyard.util.json import JsonObject

_LONGEST_MESSAGE = 2000


class ApiError(RollyardError):
    """An error for a caller: an HTTP status, a stable `code`, a message, and further fields."""

    def __init__(self, status: int, code: str, message: str, **more: object) -> None:
        super().__init__(message[:_LONGEST_MESSAGE])
        self.status = status
        self.code = code
        self.more = more

    @staticmethod
    def of(error: RollyardError | ValidationError) -> "ApiError":
        """Return any of our errors as an `ApiError`, with the status that fits it."""
        match error:
            case ApiError():
                return error
            case ValidationError():
                return ApiError(422, "invalid_request", complaints(error))
            case UsageError():
                return ApiError(422, "invalid_request", str(error))
            case StoreError():
                return ApiError(507, "store_error", str(error))
        return ApiError(502, getattr(error, "cause", "failed"), str(error))

    @staticmethod
    def of_failed(result: Result, **more: object) -> "ApiError":
        """Return the error that reports a failed episode."""
        assert result.failure
        cause = result.failure.cause
        return ApiError(422 if cause == "bad_input" else 502, cause, result.failure.message, **more)

    def body(self, message: str) -> JsonObject:
        return {"detail": {"error": {"code": self.code, "message": message, **self.more}}}
