def save_note(filename: str, content: str) -> str:
    with open(filename, "x", encoding="utf-8") as file:
        file.write(content)
    return f"saved {filename}"
