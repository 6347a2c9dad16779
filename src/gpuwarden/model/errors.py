"""The one exception that users see."""


class UserError(Exception):
    """Bad usage, bad input or an unfit machine. The message is one sentence naming the cause."""


def reason(error: OSError) -> str:
    """An OS error in words that can end a sentence."""
    text = error.strerror or str(error)
    return text[:1].lower() + text[1:]
