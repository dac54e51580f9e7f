def add_book(filename: str, title: str, pages: int) -> str:
    with open(filename, "a", encoding="utf-8") as file:
        file.write(f"{title} | {pages}\n")
    return "added"
