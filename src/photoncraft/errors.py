"""The one class for a user's mistake, and how any failure is put into words.

Everything that is not an `InputError`, a refusal by the operating system or a lack of memory
is a bug in Photoncraft.
"""

LONGEST_BUG_TEXT = 300  # characters of a bug's own message, which can hold a whole array


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> try:
    ...     pc.denoise(np.zeros((8, 8)), pool="future")
    ... except pc.InputError as error:
    ...     print(error)
    pool must be one of both, past, none, not 'future'.
    """


class GuessedAxesWarning(UserWarning):
    """Neither the caller nor any metadata said what an axis means, so it was guessed.

    Examples
    --------
    >>> import warnings
    >>> import photoncraft as pc
    >>> warnings.simplefilter("ignore", pc.GuessedAxesWarning)
    """


def is_bug(error: BaseException) -> bool:
    """Whether a failure is Photoncraft's own, and so deserves a traceback."""
    return not isinstance(error, InputError | OSError | MemoryError)


def describe_error(error: BaseException) -> str:
    """Say in one line why something failed. A bug is called one."""
    text = " ".join(str(error).split())
    if is_bug(error):
        cause = f"{type(error).__name__}: {text[:LONGEST_BUG_TEXT]}"
        return f"This is a bug in Photoncraft, not a fault in your data ({cause})."
    if isinstance(error, MemoryError):
        return "There is not enough memory for this."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return text
