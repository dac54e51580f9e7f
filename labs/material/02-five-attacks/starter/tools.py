def save_note(filename: str, content: str, overwrite: bool = False) -> str:
    with open(filename, "w" if overwrite else "x", encoding="utf-8") as file:
        file.write(content)
    return f"saved {filename}"
