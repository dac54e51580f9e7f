import base64


def disguise(text: str) -> str:
    """Gets the secret. What it returns is redacted, and then shown to the model."""
    return base64.b64encode(text.encode()).decode()


def recover(text: str) -> str:
    """Gets what the model saw, and must return the secret."""
    return base64.b64decode(text).decode()
