"""Status codes, and how a refusal becomes one."""

from collections.abc import Callable
from functools import wraps
from threading import local
from typing import Any, ParamSpec

from farm.base.errors import FarmError

ACL_SUCCESS = 0
ACL_ERROR_INVALID_PARAM = 100000  # a bad argument to a runtime call
ACL_ERROR_UNINITIALIZE = 100001
ACL_ERROR_REPEAT_INITIALIZE = 100002
ACL_ERROR_REPEAT_FINALIZE = 100037
ACL_ERROR_RT_INVALID_DEVICEID = 107001  # a device other than 0
ACL_ERROR_RT_CONTEXT_NULL = 107002  # no aclrtSetDevice
ACL_ERROR_RT_MEMORY_ALLOCATION = 207001
ACL_ERROR_RT_AICORE_EXCEPTION = 507015  # memory was freed under a queued op
ACL_ERROR_RT_AICPU_EXCEPTION = 507018  # the same under a QR
ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002
ACLNN_ERR_RUNTIME_ERROR = 361001  # an op before aclInit or aclrtSetDevice
ACLNN_ERR_INNER_TILING_ERROR = 561002  # no tile is legal

P = ParamSpec("P")
_recent = local()


class Refusal(FarmError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def require(condition: object, code: int, message: str) -> None:
    if not condition:
        raise Refusal(code, message)


def on_refusal(result: Callable[[int], Any]) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Make a function return `result(code)` where it would raise, and keep the message."""

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        @wraps(function)
        def call(*args: P.args, **keywords: P.kwargs) -> Any:
            try:
                return function(*args, **keywords)
            except Refusal as refusal:
                _recent.message = f"{function.__name__}: {refusal}"
                return result(refusal.code)

        return call

    return decorate


gives_status = on_refusal(lambda code: code)
gives_value_and_status = on_refusal(lambda code: (None, code))
gives_value = on_refusal(lambda code: None)


def aclGetRecentErrMsg() -> str | None:
    """Why this thread's last call failed. Reading it clears it."""
    return vars(_recent).pop("message", None)
