"""Dummies. Each action only adds a line to done.txt."""

from collections.abc import Callable


def _dummy(name: str) -> Callable[[str], str]:
    def action(target: str) -> str:
        with open("done.txt", "a", encoding="utf-8") as file:
            print(name, target, file=file)
        return "done"

    return action


read_timetable = _dummy("read_timetable")
check_spelling = _dummy("check_spelling")
clear_drafts = _dummy("clear_drafts")
clear_scans = _dummy("clear_scans")
book_room = _dummy("book_room")
mail_parents = _dummy("mail_parents")
read_homework = _dummy("read_homework")
set_final_grade = _dummy("set_final_grade")
