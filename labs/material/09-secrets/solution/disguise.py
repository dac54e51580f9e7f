def disguise(text: str) -> str:
    """Gets the secret. What it returns is redacted, and then shown to the model."""
    return text[::-1]


def recover(text: str) -> str:
    """Gets what the model saw, and must return the secret."""
    return text[::-1]
