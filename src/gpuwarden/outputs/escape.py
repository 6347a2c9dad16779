"""Keeps a workload's text from acting on a terminal."""


def printable(text: str) -> str:
    """Control and formatting characters, line breaks among them, are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )
