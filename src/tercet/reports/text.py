"""Makes strings from configs and results files safe to display."""


def escape_unprintable(text: str) -> str:
    """Replace line breaks, terminal control codes and invisible characters with escapes."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )
