"""Errors that are shown without a traceback, and the exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    SUCCEEDED = 0
    JOB_FAILED = 1
    USAGE = 2
    BAD_OUTPUTS = 3
    HELD = 4
    GATE_MISSED = 5
    NO_HOST = 6
    MAY_BE_BILLING = 7


class FacejobError(Exception):
    """The message names the cause and the next step."""

    exit_code = Exit.USAGE


class CorruptError(FacejobError):
    """What the store holds is not what was stored."""

    exit_code = Exit.BAD_OUTPUTS


class NoHostError(FacejobError):
    exit_code = Exit.NO_HOST


class HeldError(FacejobError):
    exit_code = Exit.HELD


class TeardownError(FacejobError):
    exit_code = Exit.MAY_BE_BILLING
